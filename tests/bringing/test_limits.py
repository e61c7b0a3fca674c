"""Input past a stated limit is refused before the work, and large input is read piecemeal."""

import gzip
import io
import pickle
import struct
import tarfile
import tracemalloc
import zipfile
import zlib

import numpy as np
import pytest
import torch
from PIL import Image

import epsball
from epsball import EpsballError, limits, load_data
from epsball.loading import arrays
from epsball.loading.examples import load_examples
from epsball.loading.weights import load_weights
from epsball.registry import Registry
from epsball_plugins.datasets import stored
from specimens import evaluate, labelled, linear

DATA = labelled(MODEL := linear(), 4)


@pytest.fixture(autouse=True)
def _inside(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_a_large_npz_is_read_a_slice_at_a_time(save, monkeypatch):
    monkeypatch.setattr(arrays, "HELD_BYTES", 1000)
    images = np.random.default_rng(0).integers(2, size=(2000, 32, 32, 3), dtype=np.uint8) * 255
    save("d.npz", labels=np.arange(2000), images=images)
    tracemalloc.start()
    examples = load_examples("d.npz", None, Registry())
    x, y = examples.take(1990, 2010)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < images.nbytes * 0.7 and y.tolist() == list(range(1990, 2000))
    assert x.equal(torch.from_numpy(images[1990:]).permute(0, 3, 1, 2) / 255)
    assert load_data(pickle.loads(pickle.dumps(examples.source)), 3)[0].equal(
        examples.take(0, 3)[0]
    )


def test_damage_in_a_large_npz_is_found(tmp_path, monkeypatch):
    monkeypatch.setattr(arrays, "HELD_BYTES", 1000)
    np.savez("d.npz", images=np.zeros((500, 6, 6), np.uint8), labels=np.zeros(500, np.uint8))
    content = bytearray((tmp_path / "d.npz").read_bytes())
    content[15_000] = 9
    (tmp_path / "d.npz").write_bytes(content)
    with pytest.raises(EpsballError, match="CRC"):
        load_data("d.npz")


@pytest.mark.parametrize(
    ("shape", "message"), [((1, 2**14, 2**14), "values in an image"), ((2**40, 6), "not as many")]
)
def test_an_arrays_header_is_not_believed(shape, message):
    with zipfile.ZipFile("d.npz", "w") as archive:
        for name in ("x.npy", "y.npy"):
            with archive.open(name, "w") as file:
                header = {"descr": "|u1", "fortran_order": False, "shape": shape}
                np.lib.format.write_array_header_1_0(file, header)
    with pytest.raises(EpsballError, match=message):
        load_data("d.npz")


@pytest.mark.parametrize("name", ["d.npz", "weights.pt"])
def test_an_archive_that_unpacks_too_far_is_not_unpacked(name, tmp_path):
    with zipfile.ZipFile(name, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("x.npy", bytes(1000))
        archive.filelist[0].file_size = 2**31
    with pytest.raises(EpsballError, match="past the limit of 268,435,456 bytes from an archive"):
        load_data(name) if name == "d.npz" else load_weights(linear(), tmp_path / name)


def test_a_checkpoint_that_holds_itself_many_times_loads(tmp_path):
    nest = {}
    for _ in range(60):
        nest = {"left": nest, "right": nest}
    nest["self"] = nest
    torch.save({"notes": nest, "model": linear(seed=3).state_dict()}, "weights.pt")
    load_weights(model := linear(), tmp_path / "weights.pt")
    assert model[1].weight.equal(linear(seed=3)[1].weight)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize(
    ("side", "options", "message"),
    [
        (12_000, ":size=6,channels=1", "pixels in an image file"),
        (60_000, "", "exceeds limit"),
        (6, ":size=8000,channels=3", "values in an image"),
    ],
)
def test_an_images_header_is_checked_before_its_pixels(side, options, message, tmp_path):
    Image.new("L", (6, 6)).save(file := io.BytesIO(), "png")
    content = bytearray(file.getvalue())
    content[16:24] = struct.pack(">II", side, side)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    (tmp_path / "d/0").mkdir(parents=True)
    (tmp_path / "d/0/a.png").write_bytes(content)
    with pytest.raises(EpsballError, match=message):
        load_data(f"d{options}")


def test_too_many_classes_are_refused():
    with pytest.raises(EpsballError, match="131,072 classes"):
        evaluate(lambda x: x.new_zeros(len(x), 2**17 + 1), DATA)
    with pytest.raises(EpsballError, match="131,072 classes"):
        evaluate(lambda x: [0] * len(x), (DATA[0], [0, 1, 2, 2**31]), attacks="rays")


@pytest.mark.parametrize(
    ("name", "limit", "read"),
    [
        ("recipe.toml", limits.RECIPE, epsball.train),
        ("list.csv", limits.TABLE, load_data),
        ("record.json", limits.RECORD, lambda _: epsball.verify(".")),
    ],
)
def test_a_file_that_is_too_large_is_not_read(name, limit, read, tmp_path):
    with (tmp_path / name).open("wb") as file:
        file.truncate(limit.most + 1)
    with pytest.raises(EpsballError, match=f"{name} is past the limit .* {limit.unit}"):
        read(name)


@pytest.mark.parametrize(
    "attack", ["eot:attack=" * 300 + "pgd", "pgd:steps=" + "0" * 20_000], ids=["deep", "long"]
)
def test_options_without_end_are_refused(attack):
    with pytest.raises(EpsballError, match="past the limit"):
        evaluate(MODEL, DATA, attacks=attack)


@pytest.mark.parametrize("dataset", ["mnist", "cifar10"])
def test_a_built_in_data_sets_archive_is_unpacked_only_so_far(dataset, tmp_path, monkeypatch):
    monkeypatch.setattr(stored, "MOST_BYTES", 5000)
    (tmp_path / "MNIST/raw").mkdir(parents=True)
    (tmp_path / "MNIST/raw/t10k-images-idx3-ubyte.gz").write_bytes(gzip.compress(bytes(9000)))
    with tarfile.open("cifar-10-python.tar.gz", "w:gz") as archive:
        (member := tarfile.TarInfo("padding")).size = 9000
        archive.addfile(member, io.BytesIO(bytes(9000)))
    with pytest.raises(EpsballError, match="past the limit of 5,000 bytes"):
        load_data(f"{dataset}:root=.")
