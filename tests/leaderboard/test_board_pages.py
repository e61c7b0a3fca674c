"""The pages are safe, whole and the same everywhere, and stored files stay readable."""

import csv
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from PIL import Image

from epsball import EpsballError
from epsball.board import Board, add, build, stale
from epsball.board.plots import Plot
from epsball.records.corruption_entry import CorruptionEntry
from epsball.records.entry import FILE, Entry
from epsball.records.tracks import Tracks
from small_board import ENTRY, N, agreeing, edit, page, read, snapshot

SAMPLES = Path(__file__).with_name("samples")
KINDS = {"entry-1": Entry, "entry-2": Entry, "corruption-entry-1": CorruptionEntry}


@pytest.mark.parametrize(
    "text",
    [
        "../../up",
        "a | b \\| c",
        "<b>x</b> &amp;",
        "[a](b) ![c](d)",
        "``` *b* _c_ #",
        "=模型",
        "..",
    ],
)
def test_a_name_stays_text_and_inside_the_folder(board, text):
    about = {"method": text, "architecture": text, "credit": text, "link": "https://a.org/a)|<b>"}
    path = add("honest", name=text, **about).path
    edit(path, flags=[text], model=read(path)["model"] | {"output": f"a{text}"})
    build()
    assert path.parent == ENTRY.parent and {p.name for p in Path().iterdir()} == {
        "honest",
        "leaderboard",
    }
    for shown, times in (page().replace('<a id="small"></a>', ""), 3), (None, 4):
        tokens = MarkdownIt().enable("table").parse(shown or path.with_suffix(".md").read_text())
        parts = [part for token in tokens[1:] for part in token.children or [token]]
        assert not {"html_inline", "html_block", "em_open"} & {part.type for part in parts}
        assert sum(part.content == text for part in parts) >= times
    (row,) = csv.DictReader((board / "leaderboard.csv").read_text().splitlines())
    assert row["name"] == "'" * text.startswith("=") + text


def test_rows_rank_by_accuracy_and_a_build_depends_only_on_the_records(board, cli):
    add("honest", name="net")
    for name, robust in {"a": N - 9, "b": N, "c": N}.items():
        copy = shutil.copy(ENTRY, ENTRY.with_stem(name))
        edit(copy, name=name, **agreeing("o" * robust + "b" * (N - robust)))
    quote = {"track": "small", "name": "Paper", "architecture": "CNN", "link": "https://a.org"}
    quote |= {"clean_accuracy": 1, "robust_accuracy": 1, "source": "its table"}
    quotes = {"format": "epsball-quotes", "version": 1, "quotes": [quote]}
    (board / "quoted.json").write_text(json.dumps(quotes))
    assert cli("leaderboard", "build", "--check")[0] == 1
    assert cli("leaderboard", "build")[0] == cli("leaderboard", "build", "--check")[0] == 0
    rows = read(board / "leaderboard.json")["entries"]
    assert [(r["rank"], r["name"]) for r in rows] == [(1, "b"), (1, "c"), (3, "a"), (4, "net")]
    assert "[Paper]" in page().partition("### Quoted, not ranked")[2]
    (board / "README.md").write_bytes(page().replace("\n", "\r\n").encode())
    assert stale(shutil.copytree(board, "elsewhere")) == []
    ENTRY.with_stem("a").unlink()
    assert {ENTRY.with_name("a.md"), board / "plots/small.png"} <= set(build())
    assert not ENTRY.with_name("a.md").exists()


def test_a_plot_is_drawn_with_its_mark(tmp_path):
    plot = Plot("$x$", "Robust", [(1, 0.9, 0.5, 0.4), (2, 0.9, 0.5, None)])
    (tmp_path / "plot.png").write_bytes(plot.png())
    with Image.open(tmp_path / "plot.png") as picture:
        assert picture.size == (1400, 700) and picture.info["epsball"] == plot.mark


def test_the_committed_board_is_current_and_building_imports_no_torch():
    code = "import sys, epsball.board as b; print(b.stale(sys.argv[1]), 'torch' in sys.modules)"
    folder = Path(__file__).parents[2] / "leaderboard"
    assert subprocess.check_output([sys.executable, "-c", code, folder]).split() == [
        b"[]",
        b"False",
    ]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"data_digest": "0" * 64}, "not the test set"),
        ({"suite": None}, "belongs at leaderboard/provisional"),
        ({"track": "smal"}, "Did you mean 'small'"),
        ({"version": 3}, "version 3 of the epsball-entry format"),
        ({"flags": ["x" * FILE.most]}, "limit of 1,048,576 bytes"),
    ],
)
def test_a_damaged_entry_is_named_and_nothing_is_written(board, cli, changes, message):
    add("honest", name="net")
    edit(**changes)
    before = snapshot()
    for words in ["build"], ["add", "honest", "--name", "other"]:
        code, _, err = cli("leaderboard", *words)
        assert code == 2 and str(ENTRY) in err and message in err and snapshot() == before


def test_a_link_cannot_lead_a_write_out_of_the_board(board):
    Path("outside").mkdir()
    (board / "entries").symlink_to("../outside")
    with pytest.raises(EpsballError, match="leads out"):
        add("honest")
    assert not list(Path("outside").iterdir())


@pytest.mark.parametrize("name", KINDS)
def test_every_stored_version_opens_whole(name):
    stored = read(SAMPLES / f"{name}.json")
    now = KINDS[name].load(SAMPLES / f"{name}.json").content()
    assert {key: now[key] for key in stored} == stored | {"version": KINDS[name].VERSION}


def test_an_entry_from_an_older_suite_stays_where_it_is_and_is_kept_apart(board):
    (board / "tracks.json").unlink()
    (folder := board / "entries/mnist-linf").mkdir(parents=True)
    shutil.copy(SAMPLES / "entry-1.json", folder / "mnist-robust.json")
    build()
    ranked, apart = page().split("### Provisional")
    assert "92.06%" in apart and "run with standard version 1" in apart and "[mnist-r" not in ranked
    assert Board().rows()[0].entry.model is None


SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8)
VALUES = st.recursive(SCALARS, lambda v: st.lists(v) | st.dictionaries(st.text(), v), max_leaves=3)
FILES = [(kind, read(SAMPLES / f"{name}.json")) for name, kind in KINDS.items()]
FILES += [(Tracks, read(Path(sys.modules[Board.__module__].__file__).with_name("tracks.json")))]


@st.composite
def altered(draw, content):
    """`content` with anything at all in place of one of its parts."""
    if not (content and isinstance(content, dict | list)) or not draw(st.integers(0, 9)):
        return draw(VALUES)
    key = draw(st.sampled_from(list(content) if isinstance(content, dict) else range(len(content))))
    (copy := content.copy())[key] = draw(altered(content[key]))
    return copy


@settings(max_examples=100)
@given(st.integers(0, len(FILES) - 1), st.data())
def test_any_input_gives_a_value_or_an_epsball_error(which, data):
    kind, content = FILES[which]
    for text in json.dumps(data.draw(altered(content))), data.draw(st.binary()):
        try:
            assert isinstance(kind.parse(text, Path("given.json")), kind)
        except EpsballError as error:
            assert "given.json" in str(error)
