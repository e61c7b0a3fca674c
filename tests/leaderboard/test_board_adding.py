"""Only a full run ranks, nothing is overwritten unasked, and an entry holds no path."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

import epsball
from epsball import EpsballError, options
from epsball.board import Board, add, check, keeping
from epsball.registry import Registry
from small_board import ENTRY, N, edit, page, read, run, snapshot

pytestmark = pytest.mark.usefixtures("board")


@pytest.mark.usefixtures("real_suite")
def test_a_full_run_becomes_a_ranked_entry_that_its_page_can_repeat(home, cli, monkeypatch):
    words = "--name net --method none --credit me --link https://example.org/a --extra-data"
    code, out, _ = cli("leaderboard", "add", run(home, "real").folder, *words.split())
    assert code == 0 and "Copied leaderboard/weights/net.safetensors" in out
    entry, record = read(), read(Path("real/record.json"))
    assert all(entry[key] == record[key] for key in ("verdicts", "cost", "robust_accuracy"))
    assert "| 1 | [net](entries/small/net.md)" in page() and "extra data" in page()
    assert not any(str(home.parent).encode() in content for content in snapshot().values())
    monkeypatch.chdir("leaderboard")
    text = Path("entries/small/net.md").read_text().replace("\\\n", "")
    commands = [shlex.split(line) for line in re.findall("^epsball (.*)", text, re.M)]
    assert [cli(*command)[0] for command in commands] == [0, 0, 0]
    assert read(Path("../runs/small-net/record.json"))["shards"] == record["shards"]


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"n": 10}, "only 10 of 200"),
        ({"attacks": "fgsm"}, "plain attacks"),
        ({"suite": "standard:effort=0.1"}, "effort is below"),
    ],
)
def test_a_quick_trial_never_overwrites_or_ranks_beside_a_full_entry(home, cli, settings, reason):
    add("honest", name="net")
    before = ENTRY.read_bytes()
    run(home, "trial", **settings)
    code, out, _ = cli("leaderboard", "add", "trial", "--name", "net", "--replace")
    assert code == 0 and reason in out and ENTRY.read_bytes() == before
    ranked, apart = page().split("### Provisional")
    assert ranked.count("[net]") == apart.count("[net]") == 1 and "Rank " not in apart


def test_someone_elses_suite_does_not_rank(home):
    class Standard(epsball.Suite):
        version = 2

        def run(self, shard):
            pass

    assert "run with unregistered/" in add(run(home, "idle", suite=Standard()).folder).row.apart


def test_the_tracks_have_todays_suite_and_corruptions():
    registry = Registry()
    for track in Board("elsewhere").tracks.values():
        if track.suite:
            suite = registry.find("suites", track.suite.name).load()()
            assert (suite.version, options.values(suite)) == (
                track.suite.version,
                track.suite.options,
            )
        elif track.corruptions == "generated":
            now = {c.name: c.load().version for c in registry.claims("corruptions")}
            assert now == dict.fromkeys(now, 1) | track.versions


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"eps": 0.039}, "No track is for mnist at Linf 0.039"),
        ({"norm": "L2"}, "No track is for mnist at L2"),
        ({"n": N + 1}, "not the test set"),
        ({"target": 1}, "targeted run"),
    ],
)
def test_other_threats_and_data_are_refused(home, settings, message):
    before = snapshot()
    with pytest.raises(EpsballError, match=message):
        add(run(home, "other", attacks="fgsm", **settings).folder)
    assert snapshot() == before


def test_evidence_that_does_not_match_the_record_is_refused():
    shard = shutil.copytree("honest", Path("bits")) / "shards/00000.safetensors"
    shard.write_bytes(shard.read_bytes()[:-1] + b"\1")
    edit(Path("honest/record.json"), verdicts="o" * N, clean_accuracy=1, robust_accuracy=1)
    for folder, message in {"bits": "match its digest", "honest": "the stored inputs"}.items():
        with pytest.raises(EpsballError, match=message):
            add(folder)


def test_another_run_takes_a_name_only_when_asked():
    add("honest", name="net")
    assert add("honest", name="net").copied == []
    edit(Path("honest/record.json"), seed=1)
    with pytest.raises(EpsballError, match="--replace"):
        add("honest", name="net")
    ENTRY.write_text("{")
    assert add("honest", name="net", replace=True).row.entry.seed == read()["seed"] == 1


def test_linked_or_large_weights_are_not_copied(home, monkeypatch):
    add("honest", name="theirs", weights_link="https://example.org/w/their.safetensors")
    monkeypatch.setattr(keeping, "MOST_BYTES", 1000)
    Path("net.toml").write_text("epochs = 1")
    add("honest", name="net", recipe="net.toml")
    assert not Path("leaderboard/weights").exists()
    assert "[recipe only](recipes/net.toml)" in page() and "[linked](https://example" in page()
    with pytest.raises(EpsballError, match=r"Download https://example\.org/w/their"):
        check("theirs", trust_code=True)
    assert check("theirs", weights=home / "net.safetensors", trust_code=True, sample=5)


@pytest.mark.parametrize(
    "about", [{"name": " "}, {"name": "a\nb"}, {"name": "x" * 300}, {"link": "javascript:a"}]
)
def test_an_unusable_name_or_link_is_refused(about):
    before = snapshot()
    with pytest.raises(EpsballError, match=next(iter(about))):
        add("honest", **about)
    assert snapshot() == before


@pytest.mark.parametrize("name", ["README.md", "leaderboard.csv"])
def test_someone_elses_file_is_left_alone(board, cli, name):
    (board / name).write_text("Mine")
    before = snapshot()
    assert cli("leaderboard", "add", "honest")[0] == cli("leaderboard", "build")[0] == 2
    assert snapshot() == before
