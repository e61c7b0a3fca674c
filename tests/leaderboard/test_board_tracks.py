"""The tracks of other kinds, from a run to a checked entry."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import epsball
from epsball import EpsballError
from epsball.board import add, build, check
from epsball.records.corruptions import COMMON, Outcome
from small_board import edit, page, read, write_tracks
from specimens import labelled, linear

pytestmark = pytest.mark.usefixtures("board")
FIRST = {"n09468604": (15253, 979), "n02823750": (20685, 441), "n09472597": (39611, 980)}
"""RobustBench's first three images, with their numbers and labels."""


@pytest.mark.usefixtures("real_suite")
def test_imagenet_runs_on_robustbenchs_images_in_any_folder(cli):
    Path("leaderboard/tracks.json").unlink()
    build()
    assert "**This track has no entries.**" in page().partition("## ImageNet")[2]
    for shade, (wordnet, (number, _)) in enumerate(FIRST.items()):
        (folder := Path("made-up/val", wordnet)).mkdir(parents=True)
        for name in number, 1:
            Image.new("RGB", (6, 5), 80 * shade).save(folder / f"ILSVRC2012_val_{name:08}.JPEG")
    data = "imagenet:made-up,subset=robustbench,size=4"
    y = epsball.load_data(data, 3)[1]
    assert y.tolist() == [label for _, label in FIRST.values()]
    model = linear(1000, (3, 4, 4))
    with torch.no_grad():
        model[1].bias[y[0]] += 100
    epsball.evaluate(model, data, n=3, out="run")
    assert add("run", name="tiny").row.apart == "only 3 of 5,000 examples"
    Path("leaderboard/provisional/imagenet-linf/tiny.json").unlink()
    track = read(Path("leaderboard/leaderboard.json"))["tracks"][-1]
    write_tracks(track | {"n": 3})
    path = add("run", name="tiny").path
    assert "| 1 | [tiny]" in page() and "made-up" not in path.read_text()
    found = check(path, model=model, data=f"imagenet:{Path('made-up').rename('moved')}", run="run")
    assert found and found.attacked == 1
    epsball.evaluate(model, "imagenet:moved,size=4", n=3, attacks="fgsm", out="others")
    assert "No track is for imagenet" in cli("leaderboard", "add", "others")[2]


def test_generated_and_published_corruptions_never_rank_together():
    model = linear(4, (1, 8, 8))
    x, y = labelled(model, 4, (1, 8, 8))
    images = (x * 255).byte().permute(0, 2, 3, 1).numpy()
    np.savez("leaderboard/data.npz", images=images, labels=y)
    Path("files").mkdir()
    np.save("files/labels.npy", np.tile(y, 5))
    for name in COMMON:
        np.save(f"files/{name.replace('-', '_')}.npy", np.tile(images // 2, (5, 1, 1, 1)))
    reports = {}
    for kind, files in {"generated": None, "published": "files"}.items():
        reports[kind] = epsball.corruptions(model, "leaderboard/data.npz", published=files)
        reports[kind].record.save(Path(kind, "corruption-record.json"))
    common = {"dataset": "data.npz", "n": 4, "data_digest": reports[kind].record.data.digest}
    tracks = [{"name": k, "title": k, "corruptions": k} | common for k in reports]
    edit(Path("leaderboard/tracks.json"), tracks=tracks)
    made, theirs = (add(kind, name="net").path for kind in reports)
    assert (made.parent.name, theirs.parent.name) == tuple(reports)
    assert "**Generated corruptions**" in page().partition("## published")[0]
    assert check(made, model=model, sample=1) and check(theirs, model=model, published="files")
    about = {key: value for key, value in reports[kind].record.outcomes[0] if "accuracy" not in key}
    perfect = Outcome.of(np.ones((76, 4), bool), True, **about)
    edit(made, verdicts=perfect.verdicts, clean_accuracy=1, robust_accuracy=1)
    assert "lists as correct are not" in check(made, model=model, seed=0).problems[0]
    made.write_text(json.dumps(read(theirs) | {"track": "generated"}))
    with pytest.raises(EpsballError, match="threat is not"):
        build()
