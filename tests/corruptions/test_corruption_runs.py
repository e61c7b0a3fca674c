"""`epsball.corruptions`: its figures, its record and the published files."""

import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import epsball
from epsball.records.corruptions import ALEXNET_ERRORS, RECORD_FILE, CorruptionRecord, Outcome
from epsball.reporting.report import Report
from epsball.studies.corruption_replay import replay, sample_parts
from epsball.studies.corruption_report import CorruptionReport
from specimens import Around, codes, labelled, linear

MODEL = linear()
DATA = labelled(MODEL, 50)
FEW = {"corruptions": ["impulse_noise", "fog"], "severities": [1, 5], "shard_size": 20}


@pytest.fixture
def unplotted(monkeypatch):
    monkeypatch.setattr(CorruptionReport, "figures", Report.figures)


def run(model=MODEL, data=DATA, **settings):
    return epsball.corruptions(model, data, device="cpu", **(FEW | settings))


def darken(x, severity, generator):
    return x - 12 * severity / 255


def test_the_verdicts_are_the_models_own_on_the_corrupted_images():
    x, y = (255 * DATA[0]).round() / 255, DATA[1]
    report = run(data=(x, y), corruptions=darken, severities=None)
    right = np.array([MODEL(darken(x, s, None).clamp(0, 1)).argmax(1) == y for s in range(1, 6)])
    assert np.array_equal(report.correct, right[None]) and 0 < right.mean() < 1
    assert report.corruption_accuracy == right.mean() and report.mce is None
    assert report.interval[0] < right.mean() - 0.1 and report.source == "generated"


def test_a_cell_does_not_depend_on_the_other_cells_or_models():
    both = run({"other": linear(seed=1), "mine": MODEL})
    alone = run(corruptions="fog", severities=5)
    assert np.array_equal(both["mine"].correct[1, 1], alone.correct[0, 0])
    assert not np.array_equal(run(seed=1).correct, both["mine"].correct)
    with pytest.raises(epsball.EpsballError, match="several models"):
        both.corruption_accuracy  # noqa: B018


def test_an_output_that_is_not_finite_is_wrong():
    def fragile(model, x):
        return model(x) / (x.flatten(1).amin(1, keepdim=True) > 0)

    report = run(Around(MODEL, fragile), corruptions=darken, severities=5)
    assert (report.clean_accuracy, report.corruption_accuracy) == (1, 0)
    assert "non-finite-outputs" in codes(report.record.outcomes[0].flags)


def test_defenses_act_after_the_corruption_and_are_replayed():
    report = run(defenses="quantize:bits=1")
    assert np.array_equal(report.correct, run(Around(MODEL, lambda m, x: m(x.round()))).correct)
    assert replay(report.record, MODEL, sample_parts(report.record, 99), DATA).compared == 250


def test_a_random_model_repeats_and_is_replayed_statistically():
    noisy = Around(MODEL, lambda model, x: model(x + 0.3 * torch.randn_like(x)))
    state, record = torch.get_rng_state(), run(noisy).record
    assert record == run(noisy).record and torch.equal(state, torch.get_rng_state())
    found = replay(record, noisy, sample_parts(record, 99), DATA, batch_size=3)
    assert found and found.statistical and found.overstated
    assert not replay(forged(record), noisy, sample_parts(record, 99), DATA, batch_size=3)


def forged(record):
    about = record.outcomes[0].model_dump(include={"name", "model", "environment", "flags"})
    outcome = Outcome.of(np.ones_like(record.marks()), True, **about)
    return record.model_copy(update={"outcomes": [outcome]})


def test_a_replay_catches_forged_verdicts_other_weights_and_other_versions():
    record = run().record
    parts = sample_parts(record, 99)
    assert replay(record, MODEL, parts, DATA)
    found = replay(forged(record), MODEL, parts, DATA)
    assert not found and found.overstated == (~record.marks()).sum()
    with pytest.raises(epsball.EpsballError, match="weights are not"):
        replay(record, linear(seed=1), parts, DATA)
    record.source.corruptions[0].version += 1
    with pytest.raises(epsball.EpsballError, match="corruptions are not"):
        replay(record, MODEL, parts, DATA)


def test_a_stored_run_is_given_back_and_never_replaced(tmp_path, unplotted):
    wrapped, path = Around(MODEL, lambda model, x: model(x)), tmp_path / RECORD_FILE
    first, steps = run(wrapped, out=tmp_path), []
    stored = path.read_bytes()
    assert run(wrapped, out=tmp_path, progress=steps.append).record == first.record
    assert steps[-1].done == 0.4 and CorruptionReport.load(tmp_path).record == first.record
    for model, change, difference in (
        (wrapped, {"seed": 1}, "seed was 0 and is now 1"),
        (wrapped, {"n": 10}, "n was 50"),
        (wrapped, {"severities": 1}, "the corruptions"),
        (linear(seed=1), {}, "the models"),
        (Around(MODEL, lambda model, x: -model(x)), {}, "the verdicts"),
    ):
        with pytest.raises(epsball.EpsballError, match=f"another run: {difference}"):
            run(model, out=tmp_path, **change)
    with pytest.raises(epsball.EpsballError, match="another run"):
        run(seed=1).save(tmp_path)
    assert path.read_bytes() == stored
    for key, value in ("corruption_accuracy", 1.0), ("verdicts", "AAAA"):
        content = json.loads(stored)
        content["outcomes"][0][key] = value
        with pytest.raises(epsball.EpsballError, match="damaged"):
            CorruptionRecord.parse(json.dumps(content), path)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"severities": [6]}, "from 1 to 5"),
        ({"corruptions": []}, "empty"),
        ({"corruptions": "fogg"}, "Did you mean 'fog'"),
        ({"corruptions": ["fog", "fog"]}, "twice"),
        ({"published": "nowhere"}, "no folder nowhere"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(epsball.EpsballError, match=message):
        run(**settings)


def test_the_published_arrays_are_read_by_severity(tmp_path, unplotted):
    (folder := tmp_path / "CIFAR-10-C").mkdir()
    images = np.random.default_rng(0).integers(256, size=(250, 6, 6, 1), dtype=np.uint8)
    np.save(folder / "fog.npy", images)
    np.save(folder / "labels.npy", np.tile(DATA[1].byte(), 5))
    right = MODEL(torch.from_numpy(images) / 255).argmax(1).view(5, 50) == DATA[1]
    files = {"published": tmp_path, "corruptions": "fog"}
    report, bare = run(n=30, **files), run(data=None, out=tmp_path / "out", **files)
    assert np.array_equal(report.correct[0], right[[0, 4], :30]) and report.clean_accuracy == 1
    assert np.array_equal(bare.correct[0], right[[0, 4]]) and bare.clean_accuracy is None
    assert set(bare.to_frame()["source"]) == {"published"} and bare.mce is None
    assert replay(bare.record, MODEL, sample_parts(bare.record, 3), published=folder)
    with pytest.raises(epsball.EpsballError, match="source was published"):
        run(corruptions="fog", out=tmp_path / "out")
    with pytest.raises(epsball.EpsballError, match="other labels"):
        run(data=(DATA[0], DATA[1].flip(0)), **files)
    with pytest.raises(epsball.EpsballError, match=r"neither impulse_noise\.npy"):
        run(published=folder)
    (folder / "fog.npy").write_bytes((folder / "fog.npy").read_bytes()[:999])
    with pytest.raises(epsball.EpsballError, match="cannot be read"):
        run(**files)


def test_mce_is_given_for_the_whole_of_imagenet_c_alone(tmp_path):
    """The first image is white and so wrong at severities 4 and 5."""
    for name in ALEXNET_ERRORS:
        for severity in range(1, 6):
            folder = tmp_path / "all" / name.replace("-", "_") / str(severity) / "n00000000"
            folder.mkdir(parents=True)
            Image.new("L", (224, 224), 255 * (severity > 3)).save(folder / "1.JPEG")
    for number in range(1, 1000):
        (other := tmp_path / f"all/gaussian_noise/1/n{number:08}").mkdir()
        shutil.copyfile(folder / "1.JPEG", other / f"2-{number}.JPEG")
    head = nn.Linear(3, 1000)
    head.load_state_dict({"weight": -torch.eye(1000, 3), "bias": torch.eye(1000)[0] / 2})
    model = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), head)
    report = epsball.corruptions(model, n=1, published=tmp_path)
    assert report.mce == pytest.approx(np.mean([0.4 / error for error in ALEXNET_ERRORS.values()]))
    assert epsball.corruptions(model, n=1, published=tmp_path, severities=1).mce is None
    shutil.rmtree(tmp_path / "all/fog/5/n00000000")
    with pytest.raises(epsball.EpsballError, match=r"Cannot read .*fog"):
        epsball.corruptions(model, n=1, published=tmp_path)


def test_the_command_writes_labelled_tables_and_a_heat_map(cli, tmp_path):
    options = "-n 10 --corruption snow --severity 2 --plot-format svg --json --out"
    status, out, errors = cli("corruptions", "mnist-robust@name==a|$b", *options.split(), tmp_path)
    assert status == 0, errors
    assert json.loads(out)["source"] == "generated" and json.loads(out)["corruption_accuracy"] > 0.7
    assert "'=a|$b,generated,snow," in (tmp_path / "corruptions.csv").read_text()
    assert "do not compare" in (tmp_path / "means.md").read_text()
    assert "generated corruptions" in (tmp_path / "corruptions.svg").read_text()
