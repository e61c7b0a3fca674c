"""Only a full run ranks, nothing is overwritten unasked, and names cannot harm the page."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

import epsball
from epsball import options
from epsball.board import tracks
from epsball.records.entry import Entry
from epsball.registry import Registry
from specimens import linear

MODEL, N = linear(10, (1, 28, 28)), 40
FULL = Path("leaderboard/entries/mnist-linf/net.json")


def run(folder, model=MODEL, **settings):
    return epsball.evaluate(model, "mnist", out=folder, **{"n": N} | settings)


@pytest.fixture(scope="module")
def full(tmp_path_factory):
    return run(tmp_path_factory.mktemp("full"), suite="autoattack")


@pytest.fixture(autouse=True)
def _short_track(full, tmp_path, monkeypatch):
    """Takes the first N images as MNIST's whole test set."""
    mnist = replace(tracks.TRACKS[0], n=N, data_digest=full.record.data.digest)
    monkeypatch.setattr(tracks, "TRACKS", (mnist, *tracks.TRACKS[1:]))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def add(cli):
    return lambda folder, *more: cli("leaderboard", "add", folder, "--name", "net", *more)


def page():
    return Path("leaderboard/README.md").read_text()


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_a_full_run_becomes_a_ranked_entry(full, add):
    code, out, _ = add(full.folder, "--method", "none", "--link", "https://example.org/a")
    assert code == 0 and "provisional" not in out + page().lower()
    entry = Entry.load(FULL)
    assert (entry.verdicts, entry.cost) == (full.record.verdicts, full.cost)
    assert (entry.suite.name, entry.weights_digest) == ("autoattack", full.record.model.digest)
    assert json.loads(FULL.read_text())["clean_accuracy"] == full.clean_accuracy
    mnist, cifar = page().split("## CIFAR-10, Linf 8/255")
    assert "## MNIST, Linf 0.3" in mnist and "1 | [net](entries/mnist-linf/net.json)" in mnist
    assert "No entries yet" in cifar


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"n": N - 1, "suite": "autoattack"}, "only 39 of 40"),
        ({"attacks": "pgd"}, "plain attacks"),
        ({"suite": "standard:effort=0.5"}, "effort is not at full strength"),
        ({"suite": "autoattack-rand"}, "for random models"),
    ],
)
def test_a_quick_trial_never_overwrites_or_ranks_beside_a_full_entry(full, add, settings, reason):
    add(full.folder)
    before = FULL.read_bytes()
    code, out, _ = add(run("trial", **settings).folder, "--replace")
    assert code == 0 and reason in out
    assert FULL.read_bytes() == before
    ranked, apart = page().split("### Provisional")
    assert ranked.count("[net]") == apart.count("[net]") == 1 and "Rank " not in apart


@pytest.mark.parametrize("name", tracks.FULL_STRENGTH)
def test_each_built_in_suite_is_at_full_strength_by_default(name):
    suite = Registry().find("suites", name).load()()
    assert options.values(suite) == tracks.FULL_STRENGTH[name]


def test_someone_elses_suite_does_not_rank(add):
    class Standard(epsball.Suite):
        version = 1

        def run(self, shard):
            pass

    assert "not a built-in suite" in add(run("idle", suite=Standard()).folder)[1]


@pytest.mark.parametrize(
    ("data", "settings", "message"),
    [
        ("mnist", {"eps": 0.29}, "No track is for mnist at Linf 0.29"),
        ("mnist", {"eps": 0.3, "norm": "L2"}, "No track is for mnist at L2"),
        ("mnist", {"n": N + 1}, "not the test set"),
        (None, {"eps": 0.3}, "No track is for your own data"),
    ],
)
def test_other_threats_and_data_are_refused(full, add, data, settings, message):
    data = data or (full.adversarial, [0] * N)
    epsball.evaluate(MODEL, data, out="run", attacks="fgsm", **{"n": N} | settings)
    code, _, err = add("run")
    assert code == 2 and message in err and not Path("leaderboard").exists()


def test_evidence_that_does_not_match_the_record_is_refused(full, add):
    shard = shutil.copytree(full.folder, Path("bits")) / "shards/00000.safetensors"
    shard.write_bytes(shard.read_bytes()[:-1] + b"\1")
    assert "does not match its digest" in add("bits")[2]
    record = shutil.copytree(full.folder, Path("figure")) / "record.json"
    edit(record, verdicts="o" * N, clean_accuracy=1, robust_accuracy=1)
    assert "do not match the stored inputs" in add("figure")[2]
    assert not Path("leaderboard").exists()


def test_another_run_takes_a_name_only_when_asked(full, add):
    other = run("other", suite="autoattack", seed=1)
    assert add(full.folder)[0] == add(full.folder)[0] == 0
    code, _, err = add(other.folder)
    assert code == 2 and "--replace" in err and Entry.load(FULL).seed == 0
    assert add(other.folder, "--replace")[0] == 0 and Entry.load(FULL).seed == 1


def test_an_entry_holds_no_folder_of_this_machine(cli, tmp_path):
    source = tmp_path / "net.py"
    source.write_text("from specimens import linear\nnet = linear(10, (1, 28, 28))\n")
    run(tmp_path / "run", f"{source}:net", attacks="fgsm")
    assert cli("leaderboard", "add", tmp_path / "run", "--board", tmp_path / "private")[0] == 0
    files = [path for path in (tmp_path / "private").rglob("*") if path.is_file()]
    assert len(files) == 2 and not any(tmp_path.name in path.read_text() for path in files)


@pytest.mark.parametrize(
    "text",
    ["../../up", "a | b \\| c", "<b>x</b> &amp;", "[a](b) ![c](d)", "`a` *b* _c_", "模型", ".."],
)
def test_a_name_stays_text_and_inside_the_folder(full, cli, text, tmp_path):
    link = "https://example.org/a)|<b>"
    words = "--name", text, "--method", text, "--credit", text, "--link", link
    assert cli("leaderboard", "add", full.folder, *words)[0] == 0
    (entry,) = tmp_path.rglob("*.json")
    assert entry.parent == tmp_path / FULL.parent
    tokens = MarkdownIt().enable("table").parse(page())
    cells = [tokens[i + 1].children for i, token in enumerate(tokens) if token.type == "td_open"]
    assert {part.type for cell in cells for part in cell} == {"text", "link_open", "link_close"}
    shown = ["".join(part.content for part in cell) for cell in cells]
    assert shown[1] == shown[2] == shown[-1] == text


@pytest.mark.parametrize(
    "words", [("--name", " "), ("--name", "a\nb"), ("--name", "x" * 300), ("--link", "file:///a")]
)
def test_an_unusable_name_or_link_is_refused(full, cli, words):
    code, _, err = cli("leaderboard", "add", full.folder, *words)
    assert code == 2 and words[0][2:] in err and not Path("leaderboard").exists()


def test_rows_are_ranked_by_robust_accuracy_and_ties_share_a_rank(full, add, cli):
    add(full.folder)
    for name, robust in {"a": 5, "b": 30, "c": 30}.items():
        verdicts = "o" * robust + "b" * (N - robust)
        changes = {"verdicts": verdicts, "clean_accuracy": 1, "robust_accuracy": robust / N}
        edit(shutil.copy(FULL, FULL.with_stem(name)), name=name, **changes)
    assert cli("leaderboard", "build", "--check")[0] == 1
    assert cli("leaderboard", "build")[0] == cli("leaderboard", "build", "--check")[0] == 0
    rows = [line.split("|")[1:3] for line in page().splitlines() if ".json" in line]
    order = [(int(rank), name.strip()[1]) for rank, name in rows]
    assert order == [(1, "b"), (1, "c"), (3, "a"), (4, "n")]
    assert (
        cli("leaderboard", "build", "--check", "--board", shutil.move("leaderboard", "x"))[0] == 0
    )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"robust_accuracy": 0.9}, "do not follow"),
        ({"threat": {"norm": "Linf", "eps": 0.1}}, "threat is not"),
        ({"data_digest": "0" * 64}, "not the test set"),
        ({"suite": None}, "belongs at leaderboard/provisional"),
        ({"random": True}, "belongs at leaderboard/provisional"),
        ({"track": "mnist"}, "Did you mean 'mnist-linf'"),
    ],
)
def test_a_damaged_entry_is_named_and_the_page_is_kept(full, add, cli, changes, message):
    add(full.folder)
    before = page()
    edit(FULL, **changes)
    code, _, err = cli("leaderboard", "build")
    assert code == 2 and str(FULL) in err and message in err and page() == before


def test_someone_elses_readme_is_left_alone(full, add, cli):
    Path("README.md").write_text("Mine")
    assert (
        add(full.folder, "--board", ".")[0] == cli("leaderboard", "build", "--board", ".")[0] == 2
    )
    assert [path.read_text() for path in Path().iterdir()] == ["Mine"]
