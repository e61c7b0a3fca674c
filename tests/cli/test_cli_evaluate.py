import json

import pytest
import torch

from epsball import Progress
from epsball.reporting.progress import describe
from specimens import linear

QUICK = "--dataset", "mnist", "-n", 20, "--attack", "fgsm"
SOURCE = """
import os, signal
from specimens import Around, linear

print("imported")

def plain():
    return linear(10, (1, 28, 28))

def noisy():
    def call(model, x):
        print("called")
        os.write(1, b"below Python")
        return model(x)
    return Around(plain(), call)

def two_heads():
    return Around(plain(), lambda model, x: {"a": model(x), "b": model(x)})

def interrupted():
    def call(model, x):
        if x.requires_grad:
            signal.raise_signal(signal.SIGINT)
        return model(x)
    return Around(plain(), call)

def interrupted_in_a_library():
    try:
        signal.raise_signal(signal.SIGINT)
    except KeyboardInterrupt:
        raise ImportError("half imported") from None
"""


@pytest.fixture(autouse=True)
def _beside_the_models(tmp_path, monkeypatch):
    (tmp_path / "net.py").write_text(SOURCE)
    monkeypatch.chdir(tmp_path)


def test_with_no_model_it_runs_the_bundled_one_on_the_sample_and_says_so(cli):
    code, out, err = cli("evaluate", "--attack", "fgsm", "--json")
    found = json.loads(out)
    assert code == 0 and "mnist-robust on the first 1,000" in err
    assert (found["n"], found["threat"]) == (1000, {"norm": "Linf", "eps": 0.3})
    assert found["clean_accuracy"] >= 0.97 and found["robust_accuracy"] >= 0.8


def test_json_is_alone_on_stdout_whatever_the_model_prints(cli):
    code, out, err = cli("evaluate", "net.py:noisy", *QUICK, "--json")
    assert code == 0 and {"clean_accuracy", "robust_accuracy", "interval"} <= json.loads(out).keys()
    assert all(chatter in err for chatter in ("imported", "called", "below Python"))


def test_every_option_reaches_the_run(cli):
    state = linear(10, (1, 28, 28), 5).state_dict(prefix="model.")
    torch.save({"a": state, "b": state}, "w.pt")
    options = (
        "--weights w.pt --weights-key b --mean 0.1 --std 0.3 --output b --norm l2 --eps 1/2 "
        "--attack pgd:steps=2,restarts=2 --seed 7 --device cpu --batch-size 6 --out run --json"
    )
    found = json.loads(cli("evaluate", "net.py:two_heads", *QUICK, *options.split())[1])
    model = [found["model"][key] for key in ("weights_key", "mean", "std", "output")]
    assert model == ["b", [0.1], [0.3], "b"]
    assert found["threat"] == {"norm": "L2", "eps": 0.5}
    assert [attack["name"] for attack in found["attacks"]] == ["fgsm", "pgd"]
    assert (found["n"], found["seed"], found["environment"]["batch_size"]) == (20, 7, 6)
    assert json.loads(cli("verify", found["folder"], "--json")[1])["ok"]


def test_the_report_has_stages_an_interval_and_flags_and_keeps_text_as_text(cli):
    code, out, _ = cli("evaluate", "net.py:plain", *QUICK, "--out", "[bold]:smile:")
    assert code == 0
    for part in ("Linf 0.3", "Stage", "fgsm", "95% interval 0.00% to 16.84%", "Flag: near-chance"):
        assert part in out
    assert "Stored in [bold]:smile:" in out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["net.py:plain", *QUICK, "--eps", "8"], "8/255"),
        (["net.py:plain", *QUICK, "--mean", "0.1;0.2", "--std", "1"], "commas"),
        (["net.py:plain", *QUICK, "--mean", "0.1,0.2,0.3", "--std", "1"], "1 channels"),
        (["net.py:plain", *QUICK, "--clean-accuracy", "0.99"], "should score 99.0%"),
        (["net.py:plain", *QUICK, "--threshold", "0"], "needs one output"),
        (["net.py:plain", *QUICK, "--suite", "autoattack"], "not both"),
        (["net.py:plain", *QUICK, "--out", "net.py"], "Cannot write"),
        (["net.py:plain"], "--dataset"),
        (["net.py"], "net.py:FUNCTION"),
        (["absent.py:plain"], "no file absent.py"),
        (["[/red]"], "'[/red]'"),
        (["--weights", "w.pt"], "Name the model"),
    ],
)
def test_an_error_is_one_line_and_exit_2(cli, arguments, message):
    code, out, err = cli("evaluate", *arguments, "--json")
    (line,) = err.removeprefix("imported\n").splitlines()
    assert (code, out) == (2, "") and line.startswith("Error: ") and message in line


@pytest.mark.parametrize("model", ["interrupted", "interrupted_in_a_library"])
def test_ctrl_c_is_clean_and_the_folder_can_be_used_again(cli, model):
    code, out, err = cli("evaluate", f"net.py:{model}", *QUICK, "--out", "run")
    assert (code, out, err.split()[:2]) == (130, "", ["imported", "Stopped."])
    assert "Traceback" not in err
    assert cli("evaluate", "net.py:plain", *QUICK, "--out", "run")[0] == 0


def test_a_terminal_gets_a_bar_and_a_log_gets_lines(cli, monkeypatch):
    monkeypatch.setattr("epsball.reporting.progress.SECONDS_BETWEEN_LINES", 0)
    _, out, err = cli("evaluate", "net.py:plain", *QUICK, "--json")
    assert "100% done, 0.00% robust so far" in err and "\x1b" not in err + out
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    _, out, err = cli("evaluate", "net.py:noisy", *QUICK, "--json")
    assert "━" in err and "0.00% robust so far" in err and json.loads(out)


def test_the_time_left_follows_from_the_share_done():
    assert describe(Progress(0.25, 0.9, "pgd"), 10) == "90.00% robust so far, about 30 s left, pgd"


def test_verify_states_its_tolerance_and_exits_1_when_a_run_does_not_hold(cli, tmp_path):
    cli("evaluate", "net.py:plain", *QUICK, "--out", "run")
    code, out, _ = cli("verify", "run")
    assert code == 0 and "The run holds" in out and "tolerance: 1e-05" in out
    record = tmp_path / "run" / "record.json"
    record.write_text(record.read_text().replace('"eps": 0.3', '"eps": 0.2'))
    code, out, _ = cli("verify", "run")
    assert code == 1 and "does NOT hold" in out and "outside the threat" in out
    code, out, _ = cli("verify", "run", "--json")
    assert code == 1 and json.loads(out)["ok"] is False


def test_verify_finds_a_model_that_has_moved(cli, tmp_path):
    torch.save(linear(10, (1, 28, 28), 5).state_dict(), "w.pt")
    cli("evaluate", "net.py:plain", "--weights", "w.pt", *QUICK, "--out", "run")
    (tmp_path / "net.py").rename("moved.py")
    (tmp_path / "w.pt").rename("moved.pt")
    assert cli("verify", "run")[0] == 2
    assert cli("verify", "run", "--model", "moved.py:plain", "--weights", "moved.pt")[0] == 0
