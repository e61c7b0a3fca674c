"""A checkpoint loads whole or not at all, and never runs code."""

from pathlib import Path

import pytest
import safetensors.torch
import torch

from epsball import EpsballError
from epsball.loading.models import model_digest
from epsball.loading.weights import load_weights
from specimens import convolutional, evaluate, labelled

TRAINED, AVERAGED = convolutional(seed=1), convolutional(seed=2)
STATE = TRAINED.state_dict()


def prefixed(prefix):
    return {prefix + key: tensor for key, tensor in STATE.items()}


def load(content, tmp_path, key=None):
    torch.save(content, tmp_path / "weights.pt")
    load_weights(model := convolutional(), tmp_path / "weights.pt", key)
    return model_digest(model)


@pytest.mark.parametrize(
    "content",
    [
        STATE,
        {"state_dict": STATE, "epoch": 3},
        {"state_dict": prefixed("module.")},
        prefixed("_orig_mod."),
        {"model": prefixed("module._orig_mod."), "optimizer": {"state": {0: STATE}}},
    ],
)
def test_wrappers_and_prefixes_are_seen_through(content, tmp_path):
    assert load(content, tmp_path) == model_digest(TRAINED)


def test_safetensors_load_through_evaluate(tmp_path):
    safetensors.torch.save_file(STATE, path := tmp_path / "weights.safetensors")
    result = evaluate("specimens:convolutional", labelled(TRAINED), weights=path)
    assert result.record.model.digest == model_digest(TRAINED)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({k: v for k, v in STATE.items() if k != "5.bias"}, "missing 5.bias"),
        (STATE | {"head.weight": torch.zeros(1)}, "unexpected head.weight"),
        (STATE | {"5.bias": torch.zeros(9)}, r"5.bias is \(9,\), not \(4,\)"),
        (prefixed("backbone."), "missing 0.weight.*unexpected backbone.0.weight"),
        ({"epoch": 3}, "holds no weights"),
    ],
)
def test_any_other_mismatch_lists_the_keys_and_loads_nothing(content, message, tmp_path):
    torch.save(content, tmp_path / "weights.pt")
    with pytest.raises(EpsballError, match=message):
        load_weights(model := convolutional(), tmp_path / "weights.pt")
    assert model_digest(model) == model_digest(convolutional())


def test_raw_and_averaged_weights_need_a_choice(tmp_path):
    content = {"model": STATE, "ema": AVERAGED.state_dict()}
    with pytest.raises(EpsballError, match=r"model, ema.*--weights-key"):
        load(content, tmp_path)
    assert load(content, tmp_path, "ema") == model_digest(AVERAGED)
    with pytest.raises(EpsballError, match="Did you mean 'ema'"):
        load(content, tmp_path, "emma")


def test_a_pickle_that_holds_code_is_refused_unrun(tmp_path):
    marker = tmp_path / "ran"

    class LeavesAMarker:
        def __reduce__(self):
            return Path.touch, (marker,)

    with pytest.raises(EpsballError, match="could run code"):
        load({"state_dict": STATE, "extra": LeavesAMarker()}, tmp_path)
    assert not marker.exists()


@pytest.mark.parametrize("name", ["weights.pt", "weights.safetensors"])
def test_a_missing_or_damaged_file_is_named(name, tmp_path):
    with pytest.raises(EpsballError, match=f"no weights file .*{name}"):
        load_weights(convolutional(), tmp_path / name)
    (tmp_path / name).write_text("<html>Not found</html>")
    with pytest.raises(EpsballError, match=name):
        load_weights(convolutional(), tmp_path / name)
