"""Several models, each with its own weights and a name that no other has."""

import pytest
from torch import nn

from epsball import EpsballError
from epsball.studies.several import folder_name, several, told_apart


def names(*models, **shared):
    return [named.name for named in several(list(models), **shared)]


def test_each_model_has_its_own_settings_on_top_of_the_shared_ones():
    first, second, third = several(
        ["mlp:width=8@a.pt,name=wide,mean=[0.5,0.25],std=1/4", "mlp@b.pt", "mlp@std=2,output=0"],
        seed=3,
        std=None,
        weights=None,
    )
    assert (first.name, first.model) == ("wide", "mlp:width=8")
    assert first.keywords == {"seed": 3, "weights": "a.pt", "mean": [0.5, 0.25], "std": [0.25]}
    assert (second.name, second.keywords) == ("b", {"seed": 3, "weights": "b.pt", "std": None})
    assert third.keywords == {"seed": 3, "weights": None, "std": [2], "output": "0"}


def test_models_come_alone_in_a_list_or_by_name():
    net = nn.Sequential(nn.Flatten(), nn.Identity())
    assert [(m.name, m.model) for m in several(net)] == [("Sequential", net)]
    assert several((net, {"output": 0}))[0].keywords == {"output": 0}
    assert names(net, net, "mlp") == ["Sequential #1", "Sequential #2", "mlp"]
    assert [m.name for m in several({"old": net, "new": "mlp@a.pt"})] == ["old", "new"]


def test_names_grow_only_until_they_differ():
    assert names("mlp@x/a/best.pt", "mlp@x/b/best.pt", "mlp@c.pt") == ["a/best", "b/best", "c"]
    assert names("mlp@a.pt", "cnn@a.pt") == ["mlp@a", "cnn@a"]
    assert names("mlp@a.pt,weights-key=ema", "mlp@a.pt") == ["a (ema)", "a (default)"]
    assert told_apart([["a"], ["a"], ["a #1"]]) == ["a #2", "a #3", "a #1"]
    assert folder_name(0, "../a b/é") == "1--a-b"


def test_a_path_may_hold_the_marks_of_the_syntax(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (folder := tmp_path / "me@lab" / "eps=1,b").mkdir(parents=True)
    (folder / "net.py").touch()
    (folder / "w.pt").touch()
    assert several(str(folder))[0].model == str(folder)
    (named,) = several("me@lab/eps=1,b/net.py:build@me@lab/eps=1,b/w.pt")
    assert named.model == "me@lab/eps=1,b/net.py:build"
    assert named.keywords == {"weights": "me@lab/eps=1,b/w.pt"}


@pytest.mark.parametrize(
    ("models", "shared", "message"),
    [
        ([], {}, "at least one"),
        (["a", "b"], {"weights": "w.pt"}, "MODEL@WEIGHTS"),
        (["a@"], {}, "MODEL@WEIGHTS"),
        (["a@w.pt,men=1"], {}, "Did you mean 'mean'"),
        (["a@w.pt,std=wide"], {}, "not a number"),
    ],
)
def test_slips_are_refused(models, shared, message):
    with pytest.raises(EpsballError, match=message):
        several(models, **shared)
