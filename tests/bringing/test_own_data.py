"""Files as people save them load rightly, or get a message that names the cause."""

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import transforms

import epsball
from epsball import EpsballError, load_data
from specimens import evaluate, linear

GREY = np.random.default_rng(0).integers(256, size=(6, 6), dtype=np.uint8)
RGB = np.stack([GREY, GREY.T, 255 - GREY], 2)
EXPECTED = torch.from_numpy(RGB).permute(2, 0, 1) / 255


@pytest.fixture(autouse=True)
def _inside(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def save(tmp_path):
    def save(name, content=GREY, **settings):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            path.write_bytes(content.encode())
        else:
            Image.fromarray(content).save(path, **settings)

    return save


def test_grey_deep_and_opaque_images_load_among_stray_files(save):
    save("d/0/a.PNG", GREY)
    save("d/1/deep.png", GREY.astype(np.uint16) * 257)
    for stray in ("d/README.md", "d/0/Thumbs.db", "d/1/._a.png", "d/.ipynb_checkpoints/a.png"):
        save(stray, "not an image")
    assert torch.allclose(load_data("d")[0], EXPECTED[:1].expand(2, 1, 6, 6))
    save("d/2/nested/alpha.png", np.dstack([RGB, np.full_like(GREY, 255)]))
    x, y = load_data("d")
    assert y.tolist() == [0, 1, 2] and torch.equal(x[2], EXPECTED)
    assert torch.allclose(x[:2], EXPECTED[:1].expand(2, 3, 6, 6))


def test_transparency_needs_a_background(save):
    save("d/0/a.png", np.dstack([RGB, np.zeros_like(GREY)]))
    with pytest.raises(EpsballError, match=r"a\.png has transparent pixels"):
        load_data("d")
    assert load_data("d:background=white")[0].min() == 1


def test_a_photograph_is_turned_upright(save):
    (exif := Image.Exif())[0x0112] = 6
    save("d/0/a.png", np.rot90(RGB[:4]).copy(), exif=exif)
    save("d/0/b.png", RGB[:4])
    assert torch.equal(load_data("d")[0], EXPECTED[:, :4].expand(2, 3, 4, 6))


def test_mixed_sizes_are_named_or_resized_as_torchvision_does(save):
    save("d/0/a.png", RGB)
    save("d/1/b.png", np.tile(RGB, (2, 3, 1))[:, 1:])
    with pytest.raises(EpsballError, match=r"a.png is 6x6, and .*b.png is 17x12.*size="):
        load_data("d")
    steps = transforms.Resize(7, Image.BICUBIC), transforms.CenterCrop(4), transforms.ToTensor()
    found = load_data("d:size=4,resize=7,interpolation=bicubic")[0][1]
    assert torch.equal(found, transforms.Compose(steps)(Image.open("d/1/b.png")))


def test_a_folder_with_some_of_the_classes_never_shifts_the_labels(save):
    for name in ("numbers/3/a", "numbers/10/a", "numbers/3/b", "names/cat/a", "names/ship/a"):
        save(f"{name}.png")
    assert load_data("numbers")[1].tolist() == [3, 10, 3]
    with pytest.raises(EpsballError, match=r"4 classes and the data names 2 \(cat, ship\)"):
        evaluate(linear(), "names")
    assert evaluate(linear(classes=2), "names").n == 2
    save("names/classes.txt", "Ship\r\nbird\r\ndog\r\ncat\r\n")
    assert load_data("names")[1].tolist() == [0, 3]
    assert evaluate(linear(), "names", out="run").n == 2 and epsball.verify("run", linear())


def test_imagenet_keeps_its_labels_and_takes_the_models_framing(save):
    save("in/val/n01443537/ILSVRC2012_val_2.JPEG")
    save("in/val/n15075141/ILSVRC2012_val_1.JPEG", RGB)
    x, y = load_data("imagenet:in")
    assert x.shape == (2, 3, 224, 224) and y.tolist() == [999, 1]

    class Small(epsball.Model):
        trained = True

        def build(self):
            return linear(1000, (3, 4, 4))

        def inputs(self, model):
            return epsball.Inputs(size=4, resize=5)

    assert evaluate(Small(), "imagenet:in").record.data.name == "imagenet:size=4,resize=5,root=in"
    with pytest.raises(EpsballError, match="never downloaded"):
        load_data("imagenet")


@pytest.mark.parametrize(
    "text",
    [
        "path,label\na b.png,2\nsub/c.png,0\n",
        "\ufeffFile Name;CLASS\r\n\r\na b.png;2,0\r\n;\r\nsub\\c.png;0\r\n",
        "My test set, 2024\n\nid\tLabels\tPath\n7\t2\ta b.png\n8\t0\tsub/c.png",
        'sep=,\n"a b.png", 2\n"sub/c.png", 0\n',
        "Exported data\nwhere|what\na b.png|2.0e+00\nsub/c.png|0.0e+00\n",
    ],
)
def test_a_csv_is_read_as_it_was_saved(text, save):
    save("d/a b.png")
    save("d/sub/c.png", 255 - GREY)
    save("d/list.CSV", text)
    x, y = load_data("d/list.CSV")
    assert y.tolist() == [2, 0] and torch.equal(x[:, 0], EXPECTED[[0, 2]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("path,label\na.png,1\nb.png,0", r"Line 3 .* no such file"),
        ("path,label\na.png", "Line 2 .* no label"),
        ("path,label\na.png,1\na.png,-1", "from 0, unlike -1"),
        ("path,label\na.png,1\na.png,N/A", "others are not: 'n/a'"),
        ("a.png,1,2", "needs the columns"),
        ("path,label\nlist.csv,1", "cannot be read as an image"),
        ("path,label\n", "no examples"),
    ],
)
def test_a_bad_csv_names_the_cause(text, message, save):
    save("a.png")
    save("list.csv", text)
    with pytest.raises(EpsballError, match=message):
        load_data("list.csv")


@pytest.mark.parametrize(
    "arrays",
    [
        {"images": RGB[None], "labels": [3]},
        {"X": RGB[None] / np.float32(255), "Y": [[3]]},
        {"x_train": RGB[None] * 0, "y_train": [0], "x_test": RGB[None], "y_test": [3]},
        {"arr_0": [3], "arr_1": RGB.transpose(2, 0, 1)[None].astype(np.uint16) * 257},
    ],
)
def test_an_npz_in_any_usual_layout(arrays):
    np.savez("data.npz", **arrays)
    x, y = load_data("data.npz")
    assert torch.allclose(x[0], EXPECTED) and y.tolist() == [3]


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"a": RGB}, "images and labels, but it holds a"),
        ({"x": np.array([None]), "y": [0]}, "plain arrays"),
        ({"x": np.dstack([RGB, GREY])[None], "y": [0]}, "RGBA"),
    ],
)
def test_a_bad_npz_names_the_cause(arrays, message):
    np.savez("data.npz", **arrays)
    with pytest.raises(EpsballError, match=message):
        load_data("data.npz")
