"""Names stay text in every format, and the tables hold what they were given."""

import csv
import io
import json
import re
import shutil
import subprocess
from html import unescape

import numpy as np
import pytest
from markdown_it import MarkdownIt

from epsball import EpsballError
from epsball.loading.citations import Library
from epsball.registry import Registry
from epsball.reporting import paragraph, text
from epsball.reporting.report import Report
from epsball.reporting.tables import PERCENT, Column, Table

NAMES = [
    "a|b",
    "_net_ a_b",
    "<b>x</b> <y",
    "=1+2",
    "[1] *x* `y`",
    "$5 & #6 100% $",
    "{a\\b ~c^",
    '# a--b "c"',
    "1. @me",
    "Jérôme Øß ε≤δ",
    "模型 Сеть ð 🙂",
]
COLUMNS = (
    Column("name", "<Name>|_"),
    Column("share", "Share", PERCENT),
    Column("raw", "", shown=False),
)
TABLE = Table("names", "A | *title* $ ", COLUMNS, [[name, 0.125, 7] for name in NAMES], NAMES)


def inside(tag, page):
    return [unescape(found) for found in re.findall(f"<{tag}(?: [^>]*)?>([^<]*)</{tag}>", page)]


def test_markdown_and_html_show_names_literally():
    page = MarkdownIt().enable("table").render(TABLE.markdown())
    assert inside("td", page) == [cell for name in NAMES for cell in (name, "12.50%")]
    assert inside("th", page) == ["<Name>|_", "Share"]
    assert (inside("strong", page), inside("p", page)) == (["A | *title* $"], NAMES)
    assert [cell.strip() for cell in inside("td", TABLE.html())[::2]] == NAMES


def test_csv_has_raw_values_and_no_formula():
    header, *rows = csv.reader(io.StringIO(TABLE.csv()))
    assert header == ["name", "share", "raw"]
    assert rows == [["'" * (name == "=1+2") + name, "0.125", "7"] for name in NAMES]
    assert TABLE.frame()["name"].tolist() == NAMES


def test_the_terminal_gets_no_control_codes_and_no_folded_names(capsys):
    long = "x" * 150
    Table("t", "\x1b[1m", [Column("a", "\x1b[2J[red]")], [[f"\x1b[0m{long}"], [None]]).show()
    shown = capsys.readouterr().out
    assert "\x1b" not in shown and "[red]" in shown and long in shown


def test_a_report_saves_numbers_that_json_lacks(tmp_path):
    class Odd(Report):
        def tables(self):
            rows = [[np.float32(0.5)], [np.int64(3)], [float("inf")]]
            return [
                Table("odd", "Odd", [Column("v", "V", str)], rows),
                Table("no", "No", COLUMNS, []),
            ]

    Odd().save(tmp_path)
    saved = json.loads((tmp_path / "odd.json").read_text())
    assert saved == {"odd": [{"v": 0.5}, {"v": 3}, {"v": None}], "no": [], "notes": []}
    assert "Share" in (tmp_path / "no.md").read_text()
    with pytest.raises(EpsballError, match="no plot"):
        Odd().plot(tmp_path / "odd.png")


def test_latex_is_ascii():
    assert text.latex("a_b|<é>") == r"a\_b\textbar{}\textless{}{\'{e}}\textgreater{}"
    assert text.latex("e\u0301 模") == r"{\'{e}} {[}U+6A21{]}"
    assert TABLE.latex().isascii()


@pytest.mark.skipif(not (shutil.which("pdflatex") and shutil.which("bibtex")), reason="no LaTeX")
def test_the_latex_and_every_citation_compile(tmp_path):
    library = Library(registry := Registry())
    kinds = "attacks", "defenses", "detectors", "certifiers", "datasets", "models"
    cited = [library.cite(k, claim.name, "L1") for k in kinds for claim in registry.claims(k)]
    everything = "".join(
        map(chr, [*range(32, 0x250), *range(0x370, 0x400), *range(0x2000, 0x2300)])
    )
    letters = "\n\n".join(
        text.latex(letter) for letter in everything if "U+" not in text.latex(letter)
    )
    methods = [*NAMES, *cited]
    body = f"{TABLE.latex()}\n{paragraph.latex(methods)}\n\n{letters}\n"
    ending = r"\bibliographystyle{plain}\bibliography{cited}\end{document}"
    (tmp_path / "paper.tex").write_text(
        rf"\documentclass{{article}}\begin{{document}}{body}{ending}"
    )
    entries = paragraph.cited_in([methods])
    (tmp_path / "cited.bib").write_text("\n".join(map(paragraph.bibtex, entries)))
    latex = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper"]
    for command in ([*latex[:1], "-draftmode", *latex[1:]], ["bibtex", "paper"], latex):
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, errors="replace")
        assert done.returncode == 0, done.stdout[-1500:]
    assert "Warning" not in (tmp_path / "paper.blg").read_text()
    assert (tmp_path / "paper.bbl").read_text().count(r"\bibitem") == len(entries) > 40
    assert "Missing character" not in (tmp_path / "paper.log").read_text(errors="replace")
    if shutil.which("pdftotext"):
        shown = subprocess.check_output(["pdftotext", "paper.pdf", "-"], cwd=tmp_path, text=True)
        assert all(name in shown for name in ("a|b", "<b>x</b> <y", "=1+2", "[U+6A21][U+578B]"))
