"""Whatever a parser is given, it returns a value or raises an `EpsballError`.

Set EPSBALL_FUZZ to a number of examples for a longer search.
"""

import dataclasses
import json
import os
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from PIL import Image

import epsball
from epsball import EpsballError, options
from epsball.loading.methods import resolve
from epsball.records.outcome import Outcome
from epsball.records.run import RunRecord
from epsball.records.terms import Terms
from epsball.records.training import TrainingRecord
from epsball.registry import Registry
from epsball.threat.props import build_threat
from epsball.training.reading import parse_overrides, read_recipe
from epsball.training.recipe import Recipe, Stage

TRIES = settings(max_examples=int(os.environ.get("EPSBALL_FUZZ", "50")))
SAMPLES = Path(__file__).parents[1] / "formats" / "1"
REGISTRY = Registry()
ODD = ["", " ", "0", "-1", "1e999", "1e308", "nan", "inf", "1/0", "8/255", "1/2/3", "9" * 5000]
ODD += ["true", "None", "[", "]", "[]", "[,]", "[" * 2000, "=", ":", ",", ";", "\t", "\r", "\n"]
ODD += ["\0", '"', "'", "#", "\\", "~nobody-at-all", "\u0663", "\u00b2", "\ufeff", "x" * 300]
WORDS = st.sampled_from(ODD) | st.text(max_size=8)
SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.just(10**400) | WORDS
VALUES = st.recursive(
    SCALARS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner), max_leaves=3
)


@st.composite
def edited(draw, valid):
    """`valid` text with a few stretches replaced."""
    text = draw(st.sampled_from(valid))
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(text)))
        text = text[:start] + draw(WORDS) + text[start + draw(st.integers(0, 6)) :]
    return text


def files(*valid):
    return edited(valid).map(str.encode) | st.binary(max_size=40)


@st.composite
def altered(draw, content):
    """`content` with one value at any depth replaced or left out."""
    if not content or not isinstance(content, dict | list):
        return draw(VALUES)
    content = content.copy()
    key = draw(st.sampled_from(list(content) if isinstance(content, dict) else range(len(content))))
    way = draw(st.integers(0, 5))
    if way == 5:
        del content[key]
    else:
        content[key] = draw(VALUES if way == 4 else altered(content[key]))
    return content


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    Image.new("L", (2, 2)).save((folder := tmp_path_factory.mktemp("parsed")) / "a.png")
    return folder


METHODS = [
    (kind, claim.name, field.name)
    for kind in ("attacks", "suites", "defenses", "detectors", "certifiers", "models", "datasets")
    for claim in REGISTRY.claims(kind)
    if dataclasses.is_dataclass(offered := claim.load()) and "adapters" not in offered.__module__
    for field in dataclasses.fields(offered)
]


@settings(TRIES, max_examples=3 * TRIES.max_examples)
@given(st.sampled_from(METHODS), VALUES)
def test_any_value_of_any_option(method, value):
    kind, name, option = method
    for spec, extra in ((f"{name}:{option}={value}", None), (name, {option: value})):
        with suppress(EpsballError):
            built = resolve(kind, spec, REGISTRY, extra)[1]
            assert options.written(name, options.values(built)).startswith(name)


@TRIES
@given(edited(["pgd:steps=3,step_size=2/255", "eot:attack=[bpda:attack=pgd],draws=2"]) | WORDS)
def test_any_name_with_options(spec):
    with suppress(EpsballError):
        assert isinstance(resolve("attacks", spec, REGISTRY)[1], epsball.Attack)


@TRIES
@given(st.sampled_from(epsball.NORMS) | edited(["L2", "patch:shape=circle"]), VALUES)
@example("L2", 1e308)
def test_any_norm_and_eps(norm, eps):
    with suppress(EpsballError):
        threat = build_threat(norm, eps)
        assert 0 <= threat.eps < float("inf") and str(threat)


RECIPE = """model = "mlp"\nweights = "a.pt"\ndataset = "mnist"\neps = "8/255"\nmean = [0.5]
[[stages]]\ndefense = ["standard"]\nepochs = 2\nschedule = "step"\nmilestones = [1]\n"""
KEYS = st.sampled_from([*Recipe.model_fields, *Stage.model_fields, "stages.1.lr"])


@TRIES
@given(files(RECIPE))
@example(b"a = " + b"[" * 2000)
@example(b"n = " + b"9" * 5000)
@example(b'weights = "~nobody-at-all/a"')
@example(b'weights = "~\\u0000"')
def test_any_recipe_file(folder, content):
    (folder / "recipe.toml").write_bytes(content)
    with suppress(EpsballError):
        assert read_recipe(folder / "recipe.toml", {}).stages


@TRIES
@given(KEYS | edited(["stages.1.lr"]) | st.integers(), VALUES)
def test_any_recipe_key_and_override(key, value):
    recipe = {"defense": "standard", "epochs": 1}
    with suppress(EpsballError):
        assert read_recipe(recipe | {key: value}, {}).stages
    with suppress(EpsballError):
        assert read_recipe(recipe, {key: value}).stages
    with suppress(EpsballError):
        assert read_recipe(recipe, parse_overrides([f"{key}={value}"])).stages


@pytest.mark.parametrize(
    ("form", "name"),
    [
        (RunRecord, "run/record.json"),
        (Terms, "run/terms.json"),
        (Outcome, "run/outcomes/00000.json"),
        (TrainingRecord, "training/training.json"),
    ],
)
@TRIES
@given(data=st.data())
def test_any_record(form, name, folder, data):
    text = (SAMPLES / name).read_text()
    changed = altered(json.loads(text)).map(lambda content: json.dumps(content).encode())
    (path := folder / "record.json").write_bytes(data.draw(changed | files(text)))
    with suppress(EpsballError):
        assert form.load(path).content()["format"] == form.FORMAT


TABLES = "path,label\na.png,1\na.png,0\n", "Title\nfile;class;split\na.png;cat;test", "a.png\t2"


@TRIES
@given(files(*TABLES))
@example(b"path,label\n" + b"x" * 300 + b".png,1")
@example(b"path,label\na.png,1e999")
def test_any_table(folder, content):
    (folder / "list.csv").write_bytes(content)
    with suppress(EpsballError):
        x, y = epsball.load_data(folder / "list.csv")
        assert len(x) == len(y) > 0 and y.min() >= 0
