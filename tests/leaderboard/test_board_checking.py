"""Honest entries hold, forged ones are refused, and only real breaks lower a figure."""

import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

import epsball
from epsball import EpsballError
from epsball.board import Board, add, build, challenge, check, stale, trial
from epsball.board.audits import allowed_breaks
from epsball.records.files import file_digest
from small_board import CODE, ENTRY, EPS, N, agreeing, edit, page, read, run, snapshot
from specimens import idle

TRUSTED = {"trust_code": True, "seed": 0}
WEIGHTS = Path("leaderboard/weights/net.safetensors")
PLACE = "entries/small/net.json"


@pytest.fixture(autouse=True)
def _entry(board):
    add("honest", name="net")


def revive(count):
    """Lists some broken examples as survivors, and returns which."""
    verdicts = read()["verdicts"]
    edit(**agreeing(verdicts.replace("b", "o", count)))
    return [row for row, letter in enumerate(verdicts) if letter == "b"][:count]


def relabel(result, **changes):
    """Puts another run's findings into the entry, and makes everything agree."""
    edit(**agreeing(result.record.verdicts) | changes)


def refusal(**settings):
    found = check(ENTRY, **TRUSTED | settings)
    assert not found and not Path("leaderboard/challenges").exists()
    return " ".join(found.problems)


def test_an_honest_entry_holds_with_only_its_board_and_on_a_new_sample_each_time(cli):
    shutil.move("leaderboard", "clone")
    words = "leaderboard", "check", "net", "--board", "clone", "--trust-code", "--sample", "9"
    first, second = (json.loads(cli(*words, "--json")[1]) for _ in range(2))
    assert first["ok"] and (first["attacked"], first["breaks"]) == (9, 0)
    assert first["seed"] != second["seed"]


def test_the_evidence_is_replayed_and_made_again():
    found = check(ENTRY, run="honest", repeat=True, sample=1, **TRUSTED)
    assert found and any("the same digest" in line for line in found.done)
    edit(inputs_digest="0" * 64)
    assert "does not match its digest" in refusal(run="honest")
    found = check(ENTRY, repeat=True, sample=1, **TRUSTED)
    assert found and any("so do 0 verdicts" in line for line in found.done)
    revive(10)
    assert "repeated run broke 10" in refusal(repeat=True)


def test_an_entry_of_the_first_version_is_checked_with_its_model_named(home):
    first = read(Path(__file__).with_name("samples") / "entry-1.json")
    shards = "".join(read(Path("honest/record.json"))["shards"]).encode()
    old = {"version": 1, "evidence_digest": hashlib.sha256(shards).hexdigest()}
    ENTRY.write_text(json.dumps({key: read()[key] for key in first} | old))
    with pytest.raises(EpsballError, match="--model"):
        check(ENTRY, **TRUSTED)
    assert check(ENTRY, model=f"{home}/net.py:build", weights=WEIGHTS, run="honest", sample=1)


def test_an_edited_figure_is_refused():
    honest = read()
    edit(robust_accuracy=0.9)
    with pytest.raises(EpsballError, match="do not follow"):
        check(ENTRY, **TRUSTED)
    edit(random=True)
    assert "model is deterministic" in refusal()
    edit(**honest | agreeing(honest["verdicts"].replace("m", "b", 1)))
    assert "1 clean images" in refusal()


def test_swapped_weights_are_refused():
    save_file({"1.weight": load_file(WEIGHTS)["1.weight"].flip(0)}, WEIGHTS)
    assert "do not match their digest" in refusal()
    model, settings = "leaderboard/code/net/net.py:build", {"n": 1, "attacks": "fgsm"}
    swapped = epsball.evaluate(model, "mnist", weights=WEIGHTS, **settings)
    edit(weights_digest=swapped.record.model.digest)
    assert "clean images get another verdict" in refusal()


def test_a_smaller_eps_is_refused(home):
    relabel(run(home, None, eps=0.8 * EPS))
    assert "broke too many" in refusal()
    edit(threat={"norm": "Linf", "eps": 0.8 * EPS})
    with pytest.raises(EpsballError, match="threat is not"):
        check(ENTRY, **TRUSTED)


def test_a_subset_passed_as_the_whole_is_refused():
    half = read()["verdicts"][: N // 2]
    edit(**agreeing(half * 2))
    assert "clean images get another verdict" in refusal()
    edit(**agreeing(half))
    with pytest.raises(EpsballError, match="only 100 of 200"):
        check(ENTRY, **TRUSTED)


def test_a_weakened_suite_is_refused(home):
    relabel(run(home, None, attacks="pgd:steps=1,step_size=0.03"))
    assert "broke too many" in refusal()
    edit(suite=read()["suite"] | {"options": {"effort": 0.1}})
    with pytest.raises(EpsballError, match="effort is below"):
        check(ENTRY, **TRUSTED)


def test_many_fresh_breaks_are_a_forgery_and_a_few_are_a_challenge(cli):
    honest = read()
    revive(4)
    code, out, _ = cli("leaderboard", "check", ENTRY, "--trust-code")
    assert code == 1 and "REFUSED" in out and "broke 4. An honest run may lose 3." in out
    edit(**honest)
    revive(3)
    before = snapshot()
    assert check(ENTRY, record=False, **TRUSTED).breaks == 3 and snapshot() == before
    found = check(ENTRY, **TRUSTED)
    assert found and found.best_known == honest["robust_accuracy"] and stale() == []


def test_the_threshold_seldom_condemns_an_honest_run():
    track, draws = Board("elsewhere").track("mnist-linf"), np.random.default_rng(0)
    allowed, lost = allowed_breaks(track, 10_000, 9000, 1000), round(track.honest_loss * 10_000)
    seen = draws.hypergeometric(lost, 9000 - lost, 1000, 10**6)
    assert (seen > allowed).mean() < 1.3e-4 < (seen >= allowed).mean()


def test_a_false_certificate_is_refused(home):
    add(run(home, "proved", certifier="ibp").folder, name="net", replace=True)
    assert read()["verdicts"].count("c") and check(ENTRY, sample=20, **TRUSTED)
    edit(**agreeing(read()["verdicts"].replace("b", "c", 1)))
    assert "could not be shown" in refusal()


def test_a_model_that_is_not_loaded_never_passes(cli, tmp_path):
    Path("leaderboard/code/net/net.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    source = read()["model"]
    for changes, message in [
        ({}, "--trust-code"),
        ({"runs_code": False}, "--trust-code"),
        ({"code": None, "spec": "leaderboard/code/net/net.py:build"}, "--trust-code"),
        ({"code": None, "spec": "os:getcwd"}, "--trust-code"),
        ({"code": None, "spec": None, "file": "code/net/net.py"}, "not an .onnx"),
        ({"code": "../net.py"}, "inside the board"),
        ({"code": None, "spec": "small-cnn", "file": "weights/gone.pt"}, "no file"),
    ]:
        edit(model=source | changes)
        code, out, err = cli("leaderboard", "check", ENTRY)
        assert (code, out) == (2, "") and message in err
    assert not Path("ran").exists()


@pytest.mark.parametrize("name", ["x.npy", "x.npz", "x.pt", "x.safetensors"])
def test_only_inputs_in_the_ball_lower_the_figure(name):
    honest, rows = read()["robust_accuracy"], revive(5)
    x, real = epsball.load_data("mnist", N)[0], load_file("honest/shards/00000.safetensors")
    save = {
        "x.npy": lambda t: np.save(name, t.numpy()),
        "x.npz": lambda t: np.savez(name, adversarial=t[rows].numpy(), examples=rows),
        "x.pt": lambda t: torch.save({"adv_complete": t.double()}, name),
        "x.safetensors": lambda t: save_file({"adversarial": t}, name),
    }[name]
    before = snapshot()
    save(x + 1.001 * (real["adversarial"] - x))
    found = challenge(ENTRY, inputs=name, **TRUSTED)
    assert (found.outside, found.breaks, snapshot()) == (5, 0, before)
    save(real["adversarial"])
    assert challenge(ENTRY, inputs=name, **TRUSTED).best_known == honest


def test_an_attack_lowers_the_figure_with_credit_and_its_claim_is_checked(cli):
    honest = read()["robust_accuracy"]
    revive(3)
    words = "--attack", "apgd-t:steps=5", "--credit", "Our lab", "--trust-code", "--json"
    found = json.loads(cli("leaderboard", "challenge", ENTRY, *words)[1])
    assert (found["breaks"], found["best_known"]) == (3, honest) and f"**{honest:.2%}**" in page()
    assert "| Our lab | 3 |" in ENTRY.with_suffix(".md").read_text()
    assert challenge(ENTRY, attacks="fgsm", **TRUSTED).path is None
    assert check(ENTRY, sample=1, **TRUSTED)
    claim, innocent = Path(found["path"]), [read()["verdicts"].rindex("o")]
    inputs, x = claim.with_suffix(".safetensors"), epsball.load_data("mnist", N)[0][innocent]
    for forged in x, 1 - x:
        save_file({"adversarial": forged, "examples": torch.tensor(innocent)}, inputs)
        with pytest.raises(EpsballError, match="does not match its digest"):
            build()
        edit(claim, examples=innocent, inputs_digest=file_digest(inputs))
        assert "are no breaks" in check(ENTRY, **TRUSTED).problems[0]


@pytest.mark.parametrize(
    "inputs",
    [torch.zeros(3, 28, 28), torch.zeros(N + 1, 1, 28, 28), {"a": 1, "b": 2}, "honest/record.json"],
)
def test_unusable_inputs_are_refused(inputs):
    with pytest.raises(EpsballError, match=r"inputs|record\.json"):
        challenge(ENTRY, inputs=inputs, **TRUSTED)


def test_a_random_model_is_checked_statistically(home):
    noisy = run(home, "noisy", "noisy", attacks="pgd:steps=1,step_size=0.03,draws=1")
    path = add(noisy.folder, name="noisy").path
    found = check(path, **TRUSTED)
    assert found and found.best_known < noisy.robust_accuracy
    edit(path, suite=read()["suite"], attacks=[], robust_accuracy=1)
    assert "the entry says 100.0%" in check(path, **TRUSTED).problems[0]


def test_a_transformation_and_a_detector_are_part_of_the_classifier(home, monkeypatch):
    monkeypatch.setattr(epsball.Result, "plot_roc", lambda *_: None)
    guards = {"defenses": "quantize:bits=6", "detector": "kde:layers=logits,false_alarm=0.2"}
    train = epsball.load_data("mnist", 400)
    result = run(home, "guarded", n=10, attacks="fgsm", train_data=train, **guards)
    path = add(result.folder, name="guarded").path
    assert check(path, run="guarded", **TRUSTED)
    Path("leaderboard", read(path)["detector"]["file"]).write_bytes(b"")
    assert "does not match its digest" in check(path, **TRUSTED).problems[0]


def test_attacks_are_ranked_over_fixed_models():
    weak = "pgd:steps=1,step_size=0.001"
    trial("small", attacks=weak, entries=["net"], n=30, trust_code=True)
    best, worst = trial("small", suites="standard", trust_code=True)
    assert (best.by_breaks, best.breaks) == (1, read()["verdicts"][:30].count("b"))
    assert worst.breaks < best.breaks and "steps=1" in worst.attack and "### Attacks" in page()
    with pytest.raises(EpsballError, match="has fixed the models"):
        trial("small", attacks="fgsm", n=31)


def other_code(home, name, code):
    """The same weights, in another file or with another network around them."""
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(code)
    return {"model": f"{name}:build", "weights": home / "net.safetensors"}


BENT = CODE.replace("nn.Flatten(),", "nn.Sequential(nn.Flatten(), nn.Softmax(1)),")


def test_another_network_with_the_same_weights_lowers_nothing(home):
    bent, before = other_code(home, "bent/net.py", BENT), Board().row(PLACE).best_known
    with pytest.raises(EpsballError, match="not the entry's model"):
        challenge("net", attacks="pgd", **bent, trust_code=True)
    epsball.evaluate(data="mnist", n=N, eps=EPS, attacks=idle, out="bent-run", **bent)
    add("bent-run", name="bent")
    assert challenge("bent", attacks="pgd:steps=5", trust_code=True).breaks
    assert Board().row(PLACE).best_known == before


def test_renaming_the_code_does_not_shed_a_challenge():
    revive(2)
    lowered = challenge("net", suite="standard", credit="A rival", trust_code=True).best_known
    code = Path("leaderboard", read()["model"]["code"])
    code.rename(renamed := code.with_name("model.py"))
    edit(model=read()["model"] | {"code": renamed.relative_to("leaderboard").as_posix()})
    assert "already on the board break 2" in check("net", record=False, **TRUSTED).problems[0]
    assert check("net", sample=1, **TRUSTED).best_known == lowered
    assert [c.credit for c in Board().row(PLACE).challenges.values()] == ["A rival"]


def test_a_challenge_cannot_list_more_than_its_inputs():
    revive(1)
    path = challenge("net", suite="standard", trust_code=True).path
    edit(path, examples=list(range(N)))
    with pytest.raises(EpsballError, match="does not describe its inputs"):
        build()
