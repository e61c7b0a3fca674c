"""Model files, checkpoints and plain functions give the verdicts of the module that they hold."""

import argparse

import numpy as np
import onnx
import pytest
import torch
from onnx import helper, numpy_helper

import epsball
from epsball import EpsballError
from specimens import SHAPE, evaluate, labelled, linear

MODEL = linear()
DATA = labelled(MODEL)
WANTED = evaluate(MODEL, DATA)


def same_verdicts(model, **settings):
    result = evaluate(model, DATA, **settings)
    return result.record.verdicts == WANTED.record.verdicts and not result.flags


def save_onnx(path, shape, rows, name="layer", opset=13):
    """`MODEL`, which flattens its input into `rows` rows."""
    arrays = {key: value.detach().numpy() for key, value in MODEL[1].state_dict().items()}
    arrays["flat"] = np.array([rows, 36])
    nodes = [
        helper.make_node("Reshape", ["x", "flat"], ["row"]),
        helper.make_node("Gemm", ["row", "weight", "bias"], ["logits"], name, transB=1),
    ]
    given, made = (
        [helper.make_tensor_value_info(put, onnx.TensorProto.FLOAT, sides)]
        for put, sides in (("x", shape), ("logits", [shape[0], 4]))
    )
    weights = [numpy_helper.from_array(value, key) for key, value in arrays.items()]
    graph = helper.make_graph(nodes, "linear", given, made, weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)]), path)
    return path


@pytest.mark.parametrize(
    ("shape", "rows", "opset"),
    [
        (["n", *SHAPE], -1, 13),
        ([1, *SHAPE], 1, 13),
        ([5, *SHAPE], 5, 20),
        ([1, 6, 6, 1], -1, 13),
        ([1, 36], 1, 13),
    ],
)
def test_onnx_is_attacked_with_gradients_whatever_its_batch(shape, rows, opset, tmp_path):
    assert same_verdicts(save_onnx(tmp_path / "net.ONNX", shape, rows, opset=opset))


def test_a_nodes_name_never_reaches_generated_code(tmp_path):
    path = save_onnx(tmp_path / "net.onnx", [1, *SHAPE], 1, name='a "quoted" name')
    assert same_verdicts(path, out=tmp_path / "run") and epsball.verify(tmp_path / "run")


def test_a_damaged_file_is_named(tmp_path):
    (tmp_path / "net.onnx").write_text("<html>")
    with pytest.raises(EpsballError, match=r"net\.onnx cannot be loaded"):
        evaluate(tmp_path / "net.onnx", DATA)


def test_an_exported_archive_opens_only_on_its_flag(tmp_path, monkeypatch):
    torch.export.save(torch.export.export(MODEL, (DATA[0][:2],)), path := tmp_path / "net.pt2")
    with pytest.raises(EpsballError, match="--trust-code"):
        evaluate(path, DATA)
    assert same_verdicts(path, trust_code=True, out=tmp_path / "run")
    assert epsball.verify(tmp_path / "run")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "a stranger"))
    with pytest.raises(EpsballError, match="--trust-code"):
        epsball.verify(tmp_path / "run")


def test_a_function_in_a_file_and_a_checkpoint_with_bookkeeping(tmp_path):
    code = "from specimens import linear\nnet = linear()\ndef predict(x): return net(x)\n"
    (tmp_path / "net.py").write_text(code + "def build(): return linear(seed=5)")
    assert same_verdicts(f"{tmp_path}/net.py:predict")
    state = {f"model.{key}": value for key, value in MODEL.state_dict().items()}
    notes = {"args": argparse.Namespace(out=tmp_path), "best": np.float64(0.9)}
    torch.save({"state_dict": state, **notes}, tmp_path / "last.ckpt")
    assert same_verdicts(f"{tmp_path}/net.py:build", weights=tmp_path / "last.ckpt")
