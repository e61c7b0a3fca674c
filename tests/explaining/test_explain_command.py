import json

import pytest
import torch

import epsball
from specimens import Around, convolutional, labelled, linear

SMALL = "linear:steps=2,budgets=0.1,dimensions=4", "tilting", "trade-off:sweep=false,draws=20"


def test_the_command_prints_and_saves_a_theory_that_needs_no_model(cli, tmp_path):
    arguments = "--theory", "tilting:decays=[1e-6,1]", "--out", tmp_path, "--plot-format", "svg"
    status, out, _ = cli("explain", *arguments, "--json")
    printed = json.loads(out)
    assert status == 0 and printed == json.loads((tmp_path / "tilting.json").read_text())
    assert printed["theories"]["tilting"]["leading"] == 0.95
    assert [round(row["angle"], -1) for row in printed["tilting"]] == [80, 0]
    assert {path.suffix for path in tmp_path.iterdir()} == {".csv", ".md", ".json", ".svg"}


def test_with_no_theory_it_runs_the_quick_ones_that_suit():
    model, reports = linear(), []
    x, y = labelled(model)
    settings = {"eps": "8/255", "attacks": "fgsm", "progress": reports.append, "device": "cpu"}
    found = epsball.explain(model, (x, torch.zeros_like(y)), **settings)
    assert [table.name for table in found.tables()] == ["linear", "linear_dimension", "tsipras"]
    assert "'tilting' was left out" in found.summary()["notes"][-1]
    ticks = found.figures()["linear"].axes[0].get_xticklabels()
    assert [tick.get_text() for tick in ticks] == ["0.5/255", "1/255", "2/255", "4/255", "8/255"]
    done = [round(report.done, 9) for report in reports]
    assert done == sorted(done) and done[0] == 0 and done[-1] == 1


def test_a_seed_fixes_the_result_whatever_the_default_device():
    model = convolutional().train()
    data = labelled(linear(), 60)
    settings = {"theory": SMALL, "eps": 0.1, "attacks": "fgsm", "device": "cpu"}
    first = epsball.explain(model, data, **settings).summary()
    with torch.device("meta"), torch.no_grad():
        assert epsball.explain(model, data, **settings).summary() == first
    other = epsball.explain(model, data, **settings | {"theory": SMALL[0]}, seed=1).summary()
    assert other["linear"] != first["linear"] and model.training


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"theory": "tradeoff"}, "Did you mean 'trade-off'"),
        ({"theory": ["linear", "Linear"]}, "named twice"),
        ({"theory": "linear:step=3"}, "Did you mean 'steps'"),
        ({"theory": "linear:dimensions=37"}, "36 values"),
        ({"theory": "linear:budgets=8"}, "8/255"),
        ({"theory": "linear", "norm": "L1"}, "Linf and L2"),
        ({"theory": "linear", "eps": 0}, "above 0"),
        ({"theory": "linear", "model": Around(linear(), lambda f, x: f(x.round()))}, "is zero"),
        ({"theory": "linear", "model": lambda x: linear()(x).argmax(1)}, "class labels"),
        ({"theory": "tilting:classes=[1,1]"}, "two classes"),
        ({"theory": "tilting:classes=[1,9]"}, "0 examples of class 9"),
        ({"theory": "features", "model": None}, "needs a trained model"),
        ({"theory": "features"}, "train_data"),
        ({"theory": "features:save=true"}, "--out"),
        ({"theory": "features:sets=real"}, "'random', 'shifted' or 'robust'"),
        ({"theory": "features", "attacks": "fgms"}, "Did you mean 'fgsm'"),
        ({"theory": "trade-off", "model": None}, "student=NAME"),
        ({"theory": "trade-off:defenses=[mart,trads]"}, "Did you mean 'trades'"),
        ({"theory": "trade-off:sweep=true", "model": None, "data": None}, "needs data"),
        ({"theory": "trade-off:draws=10000000"}, "past the limit"),
        ({"model": None, "weights": "mine.pt"}, "Name the model"),
        ({"model": "mlp"}, "untrained"),
        ({"plot_format": "gif"}, "png, svg, pdf"),
    ],
)
def test_a_slip_is_named(settings, message):
    usual = {"model": linear(), "data": labelled(linear()), "eps": 0.1, "device": "cpu"}
    with pytest.raises(epsball.EpsballError, match=message):
        epsball.explain(**usual | settings)
