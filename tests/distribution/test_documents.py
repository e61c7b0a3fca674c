"""The examples in the README and the docs work. CONTRIBUTING.md says which blocks are run."""

import re
import runpy
import shlex
import sys
from pathlib import Path
from types import ModuleType

import pytest
from markdown_it import MarkdownIt
from typer.main import get_command

from epsball.cli import app
from epsball_plugins.datasets.mnist import MNIST

ROOT = Path(__file__).parents[2]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
EVERY_PAGE = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
SMALL = {"n": 3, "examples": 150, "epochs": 1}
"""What replaces the values in a block that is labelled `sizes`."""


def blocks(page):
    """Each fenced block's language, the word after it, and its text."""
    fences = [token for token in MarkdownIt().parse(page.read_text()) if token.type == "fence"]
    return [(*fence.info.partition(" ")[::2], fence.content) for fence in fences]


def commands(text, prompt=""):
    """The arguments of each `epsball` command, up to any comment, pipe or redirection."""
    lines = re.findall(rf"^{re.escape(prompt)}epsball ([^|>\n]*)", text.replace("\\\n", ""), re.M)
    return [shlex.split(line, comments=True) for line in lines]


def parse(command, arguments):
    if hasattr(command, "commands"):
        return parse(command.commands[arguments[0]], arguments[1:])
    return command.make_context("epsball", arguments)


def shrink(example, monkeypatch):
    """Also lets the embedded test images stand for all of MNIST, so that nothing is downloaded."""
    assert SMALL.keys() <= vars(example).keys()
    vars(example).update(SMALL)
    images, labels = MNIST().load("test", 1000)
    splits = {"test": slice(250), "train": slice(250, 500)}
    parts = {split: (images[rows], labels[rows]) for split, rows in splits.items()}
    monkeypatch.setattr(MNIST, "load", lambda self, split, n: parts[split])


@EVERY_PAGE
def test_the_examples_work(page, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "example", example := ModuleType("example"))
    for language, label, text in blocks(page):
        if "." in label:
            Path(label).write_text(text)
        elif language == "python":
            code = compile(text, page, "exec")
            if label != "not-run":
                exec(code, vars(example))
            if label == "sizes":
                shrink(example, monkeypatch)
        elif language == "console":
            for arguments in commands(text, "$ "):
                status, _, errors = cli(*arguments)
                assert status == 0, errors
        elif language == "sh":
            for arguments in commands(text):
                assert parse(get_command(app), arguments).params


@EVERY_PAGE
def test_the_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in ROOT.glob("docs/*.md") if f"docs/{page.name}" not in readme] == []


def test_the_catalogue_of_attacks_is_current():
    catalogue = runpy.run_path(str(ROOT / "docs/catalogue.py"))
    page = catalogue["current_page"]()
    assert page == catalogue["PAGE"].read_text("utf-8"), "run: make docs"
    assert "| `pgd` |" in page and "`steps=40`" in page


def test_the_reference_has_every_public_name():
    reference = runpy.run_path(str(ROOT / "docs/reference.py"))
    pages = reference["current_page"](), reference["PAGE"].read_text("utf-8")
    names, written = (re.findall("^### `(.*)`", page, re.M) for page in pages)
    assert "evaluate" in names and names == written, "run: python docs/reference.py"
