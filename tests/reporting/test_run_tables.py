"""`epsball table`, its citations, and how a `Result` shows itself."""

import csv
import io
import json
import shutil
import subprocess
import sys
import tomllib
from dataclasses import replace
from importlib.metadata import EntryPoint
from pathlib import Path

import pytest

import epsball
import epsball_plugins
from epsball.loading.citations import Library
from epsball.registry import Registry
from epsball.reporting.paragraph import bibtex
from specimens import evaluate, labelled, linear

MODEL = linear()
DATA = labelled(MODEL)


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    return epsball.evaluate("mnist-robust", n=4, attacks="bim:steps=2", seed=3, out=folder)


def test_the_paragraph_says_what_was_run(stored):
    attacks = ["eot:attack=[pgd:steps=2],draws=1", "bim:steps=3,step_size=4/255"]
    soft = epsball.evaluate(
        lambda x: MODEL(x).softmax(1),
        DATA,
        eps="8/255",
        attacks=attacks,
        defenses="quantize:bits=7",
    )
    proven = epsball.certify(MODEL, DATA, certifier="ibp", eps=0.01)
    aimed = evaluate(MODEL, DATA, target=1, suite="standard:effort=0.1")
    report = epsball.table([stored.folder, soft, proven, aimed])
    expected = [
        [
            f"mnist-robust (weights SHA-256 {stored.record.model.digest[:12]})",
            "the first 4 test images of mnist (LeCun et al. 1998)",
            "Linf norm at most 0.3,",
            "bim (steps=2) (Kurakin et al. 2017)",
            "seed 3",
            "a CPU with 1 thread",
            "No flag",
        ],
        [
            "24 images of shape 1x6x6",
            "at most 8/255",
            "quantize (bits=7) (Xu et al. 2018)",
            "(Athalye et al. 2018; Madry et al. 2018) and then bim (steps=3, step_size=4/255)",
            "flagged: probabilities",
        ],
        ["No attack was run", "Certificates came from ibp (Gowal et al. 2018)"],
        ["reach class 1", f"suite standard (version {aimed.record.suite.version}, effort=0.1)"],
    ]
    for words, phrases in zip(report.methods().split("\n\n"), expected, strict=True):
        assert [phrase for phrase in phrases if phrase not in words] == []
    assert report.bibtex().count("@") == 6
    assert r"~\cite{athalye2018synthesizing,madry2018towards}" in report.methods("latex")
    rows = report.summary()["runs"]
    robust = [stored.robust_accuracy, soft.robust_accuracy, None, None]
    assert [row["robust_accuracy"] for row in rows] == robust
    assert rows[2]["certified_accuracy"] == proven.certified_accuracy
    assert (rows[3]["low"], rows[3]["high"]) == aimed.interval


def test_the_command_writes_every_format(stored, cli, tmp_path):
    named = stored.folder, stored.folder, "--name", "=a|b", "--name", "c_<d"
    status, printed, _ = cli("table", *named, "--format", "csv", "--out", tmp_path)
    rows = list(csv.DictReader(io.StringIO(printed)))
    assert status == 0 and [(row["model"], row["n"]) for row in rows] == [
        ("'=a|b", "4"),
        ("c_<d", "4"),
    ]
    assert r"c\_\textless{}d" in (tmp_path / "runs.tex").read_text()
    assert "=a&#124;b" in (tmp_path / "runs.md").read_text()
    assert "(https://arxiv.org/abs/1607.02533)" in (tmp_path / "methods.md").read_text()
    assert {"epsball.bib", "methods.tex", "runs.png"} < {path.name for path in tmp_path.iterdir()}
    assert json.loads(cli("table", *named, "--json")[1])["methods"].count("We evaluated") == 1
    assert "not a finished run" in cli("table", tmp_path)[2]
    assert "one --name for each" in cli("table", *named[:4])[2]


def test_a_model_has_one_name_whatever_stands_beside_it(stored):
    def trained(name, weights, spec=None):
        about = {"name": name, "spec": spec or name, "weights": weights, "digest": weights}
        model = stored.record.model.model_copy(update=about)
        return replace(stored, record=stored.record.model_copy(update={"model": model}))

    runs = [
        trained("cnn", "/w/a.pt"),
        trained("cnn", "/w/b/best.safetensors"),
        trained("net.py:f", "/w/c.pt", "/w/net.py:f"),
        trained("mine", "/w/d.pt", "mlp"),
    ]
    assert epsball.table(runs).names == ["a", "b", "c", "mine"]
    assert [epsball.table(run).names[0] for run in runs] == ["a", "b", "c", "mine"]
    assert "c (net.py:f; weights" in epsball.table(runs).methods()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="no LaTeX")
def test_a_table_of_unlike_runs_fits_the_page(stored, tmp_path):
    runs = {
        "cifar10_wide_resnet_28_10_trades_with_extra_data": stored,
        "W" * 40: evaluate(lambda x: MODEL(x).softmax(1), DATA, defenses="quantize:bits=7"),
        "模型 two": epsball.certify(MODEL, DATA, certifier="ibp", eps=0.01),
        "aimed": evaluate(MODEL, DATA, target=1, attacks=["fgsm", "pgd:steps=2", "pgd:steps=3"]),
    }
    tables = [epsball.table(some).latex() for some in (runs, {"long name " * 9: stored}, stored)]
    assert r"\caption{Robustness of 4 runs.}" in tables[0] and "probabilities" in tables[0]
    page = r"\documentclass{article}\begin{document}" + "".join(tables) + r"\end{document}"
    (tmp_path / "p.tex").write_text(page)
    command = ["pdflatex", "-draftmode", "-halt-on-error", "-interaction=nonstopmode", "p"]
    assert "Overfull" not in subprocess.check_output(command, cwd=tmp_path, errors="replace")


def test_a_built_in_attack_is_cited_by_its_own_paper():
    library = Library(registry := Registry())
    for claim in registry.claims("attacks"):
        if claim.distribution == "epsball" and (paper := claim.load().paper):
            assert [entry.paper for entry in library.cite("attacks", claim.name, "Linf")] == [paper]
    assert len(library.cite("attacks", "apgd-ce", "L1")) == 2
    listed = Path(epsball_plugins.__file__).with_name("citations.toml").read_text("utf-8")
    methods = [name for entry in tomllib.loads(listed).values() for name in entry["methods"]]
    assert [name for name in methods if not registry.matches(*name.split("/"))] == []


def test_a_plugin_brings_its_own_citations(tmp_path, monkeypatch):
    (package := tmp_path / "cited_plugin").mkdir()
    (package / "__init__.py").write_text(
        "import epsball\n"
        "class Bare:\n    paper = 'https://example.org/a_b'\n"
        "@epsball.hookimpl\n"
        "def epsball_detectors():\n    return {'full': Bare, 'bare': Bare}\n"
    )
    (package / "citations.toml").write_text(
        '[own]\nmethods = ["detectors/full"]\ntitle = "T"\nauthors = ["A, B", "C, D"]\nyear = 2020'
    )
    monkeypatch.syspath_prepend(tmp_path)
    registry = Registry([EntryPoint("cited", "cited_plugin", "epsball")])
    full, bare = (Library(registry).cite("detectors", name, "L2")[0] for name in ("full", "bare"))
    assert (str(full), str(bare)) == ("A and C 2020", "example.org/a_b")
    assert r"howpublished = {example.org/a\_b}" in bibtex(bare)
    (package / "citations.toml").write_text("[own]\ntitle = 1")
    with pytest.raises(epsball.EpsballError, match="is damaged"):
        Library(registry).cite("detectors", "full", "L2")
    del sys.modules["cited_plugin"]


def test_a_result_is_a_frame_and_a_page():
    x, y = DATA[0], DATA[1].clone()
    y[0] = (y[0] + 1) % 4

    def model(images):
        return MODEL(images)

    model.__name__ = "<i>net"
    result = evaluate(model, (x, y), shard_size=10)
    frame = result.to_frame()
    assert len(frame) == 24 and frame["verdict"][0] == "misclassified"
    assert frame["robust"].mean() == result.robust_accuracy
    assert (frame["verdict"] == "broken").tolist() == result.broken.tolist()
    assert (frame["label"].tolist(), frame["predicted"].tolist()) == (y.tolist(), DATA[1].tolist())
    assert frame["distance"].tolist() == result.distance.tolist()
    page = result._repr_html_()
    assert f"{result.robust_accuracy:.2%}" in page and "pgd" in page
    assert "&lt;i&gt;net" in page and "<i>" not in page
