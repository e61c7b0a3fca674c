"""The protocol for detectors, and the search for breaks that pass them."""

from dataclasses import dataclass

import pytest
import torch
from torch import nn

import epsball
from epsball import EpsballError
from epsball_plugins.suites.standard import evading
from specimens import codes, convolutional, evaluate, pictures

with torch.random.fork_rng([]):
    # Class 1 where the first pixel is above a half. The hidden layer is the image itself.
    PLANE = nn.Sequential(nn.Flatten(), nn.Linear(36, 2))
    PLANE[1].weight.data = torch.zeros(2, 36).index_put(
        (torch.tensor(1), torch.tensor(0)), torch.tensor(1.0)
    )
    PLANE[1].bias.data = torch.tensor([0.5, 0])


def labelled(model, n, seed):
    x = 0.2 + 0.6 * pictures(n, seed=seed)
    return x, model(x).argmax(1)


@dataclass(frozen=True)
class Band(epsball.Detector):
    """Rejects what is near the boundary, and so makes a break go further."""

    reference_images, contrast_images = 1, 0

    def default_layers(self, stages):
        return ["0"]

    def fit(self, lessons):
        return {}

    def score(self, state, seen):
        return -(seen.features[0][:, 0] - 0.5).abs()


class Blunt(Band):
    def score(self, state, seen):
        return super().score(state, seen).detach()


class Unsure(Band):
    def score(self, state, seen):
        return super().score(state, seen).where(seen.features[0].amax(1) <= 0.8, torch.nan)


DATA, TRAIN = labelled(PLANE, 200, 1), labelled(PLANE, 1001, 2)


def guarded(detector, model=PLANE, data=DATA, **settings):
    return evaluate(model, data, detector=detector, **{"train_data": TRAIN, "eps": 0.2} | settings)


@pytest.mark.parametrize("settings", [{"suite": "standard"}, {"attacks": "fgsm"}, {"norm": "L2"}])
def test_the_adaptive_figure_is_the_exact_one(settings):
    result = guarded(Band(false_alarm=0.2), **settings)
    band, distance = -result.detector.calibration.threshold, (DATA[0][:, 0, 0, 0] - 0.5).abs()
    assert band == pytest.approx(0.2 * 0.3, abs=0.01)
    assert result.clean_accuracy == (distance >= band).double().mean()
    assert result.detection.false_alarm_rate == pytest.approx(1 - result.clean_accuracy)
    assert result.robust.equal(distance + band > 0.2)
    logits, detected = result.detector.apply(PLANE, result.adversarial[result.broken])
    assert not detected.any() and (logits.argmax(1) != DATA[1][result.broken]).all()


@pytest.mark.parametrize("kind", [Band, Blunt])
def test_a_detector_that_stops_the_blind_attack_is_evaded(kind, monkeypatch):
    """It watches a pixel that the classifier also reads, so a blind attack pushes that too."""

    class Edge(kind):
        def score(self, state, seen):
            score = seen.features[0][:, 1]
            return score.detach() if kind is Blunt else score

    monkeypatch.setattr(evading, "FULL_QUERIES", 20)
    model = nn.Sequential(nn.Flatten(), nn.Linear(36, 2))
    model.load_state_dict(PLANE.state_dict())
    model[1].weight.data[1, 1], model[1].bias.data[0] = 0.1, 0.55
    x = torch.full((12, 1, 6, 6), 0.45)
    result = guarded(Edge(false_alarm=0.5), model, (x, model(x).argmax(1)), attacks="bim")
    assert (result.clean_accuracy, result.naive_accuracy, result.robust_accuracy) == (1, 1, 0)
    assert result.detection.detection_rate == 1 and result.detection.auroc > 0.95
    assert ("detector-gradient" in codes(result.flags)) == (kind is Blunt)


def test_a_nan_is_no_detection():
    result = guarded(Unsure(false_alarm=0.2))
    assert "nan-scores" in codes(result.flags)
    assert result.robust_accuracy < guarded(Band(false_alarm=0.2)).robust_accuracy
    with pytest.raises(EpsballError, match=r"NaN or infinite on \d+ of \d+ clean"):
        guarded(Unsure(), train_data=(pictures(300), TRAIN[1][:300]))


def test_fitting_calibration_and_test_images_are_disjoint():
    rows = {}

    class Noting(Band):
        reference_images, contrast_images = 300, 100

        def fit(self, lessons):
            rows["reference"] = lessons.reference.features[0]
            rows["contrast"] = lessons.contrast.features[0]
            return {}

        def score(self, state, seen):
            rows.setdefault("calibration", seen.features[0])
            return super().score(state, seen)

    guarded(Noting(), data=TRAIN, n=50, train_data=None)
    sets = [set(map(tuple, part.tolist())) for part in (*rows.values(), TRAIN[0][:50].flatten(1))]
    assert len(set.union(*sets)) == sum(map(len, sets)) and min(map(len, sets)) == 50


@pytest.mark.parametrize("name", ["kde", "lid", "mahalanobis", "detector-network:epochs=2"])
def test_a_built_in_detector_is_stored_verified_and_used_again(name, tmp_path):
    model = convolutional()
    settings = {"data": labelled(model, 12, 1), "eps": 0.3}
    result = guarded(name, model, **settings, train_data=labelled(model, 300, 2), out=tmp_path)
    assert result.robust_accuracy < result.clean_accuracy and result.detection.layers == ["3"]
    assert epsball.verify(tmp_path, model) and (tmp_path / "roc.png").stat().st_size
    again = guarded(tmp_path / "detector.safetensors", model, **settings, train_data=None)
    assert again.adversarial.equal(result.adversarial)
    with pytest.raises(EpsballError, match="fitted for other weights"):
        guarded(result.detector, convolutional(seed=1), **settings)
    (tmp_path / "detector.safetensors").write_bytes(b"<html>")
    with pytest.raises(EpsballError, match="does not match its digest"):
        epsball.verify(tmp_path, model)


def test_a_random_detector_is_scored_on_fresh_draws(tmp_path):
    class Shaky(Band):
        def score(self, state, seen):
            return super().score(state, seen) + 0.1 * torch.randn(len(seen.logits))

    result = guarded(Shaky(), n=6, eps=1e-4, out=tmp_path)
    assert "random" in codes(result.flags) and epsball.verify(tmp_path, PLANE, detector=Shaky())


def test_a_random_defense_and_a_detector_work_together(tmp_path):
    result = guarded(Band(false_alarm=0.3), n=10, defenses="resize-pad", eps=1e-3, out=tmp_path)
    assert result.robust_accuracy <= result.clean_accuracy < 1
    assert epsball.verify(tmp_path, PLANE, detector=Band(false_alarm=0.3))


@pytest.mark.parametrize(
    ("detector", "settings", "message"),
    [
        ("kde:layers=00", {}, "Unknown layer '00'. Did you mean '0'"),
        ("kde:false_alarm=5", {}, "false_alarm"),
        ("kde", {"train_data": None}, "apart from"),
        ("kde", {"train_data": labelled(PLANE, 10, 2)}, "too few"),
        ("lid", {"eps": 1e-6}, "larger eps"),
        ("kde", {"target": 1}, "untargeted"),
        ("missing.safetensors", {}, "Cannot read the detector"),
    ],
)
def test_bad_input_is_named(detector, settings, message):
    with pytest.raises(EpsballError, match=message):
        guarded(detector, **settings)
