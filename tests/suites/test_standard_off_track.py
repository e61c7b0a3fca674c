"""Beyond the budget that a model was trained for, few examples survive and all are near a break."""

from pathlib import Path

import epsball
from epsball_plugins.suites.standard import climbing

WEIGHTS = Path(__file__).parents[2] / "leaderboard/weights"


def test_the_search_goes_on_while_it_pays():
    model = epsball.load_model("small-cnn", weights=WEIGHTS / "mnist_trades.safetensors")
    x, y = epsball.load_data("mnist", 100)
    result = epsball.evaluate(model, (x, y), norm="L2", eps=2)
    published = epsball.evaluate(model, (x, y), norm="L2", eps=2, attacks="apgd-ce:steps=30")
    assert result.robust_accuracy < min(0.06, published.robust_accuracy / 2)


def test_examples_that_triage_takes_for_safe_are_restarted(monkeypatch):
    model = epsball.load_model("small-cnn", weights=WEIGHTS / "mnist_fgsm_at.safetensors")
    result = epsball.evaluate(model, "mnist", n=400, eps=0.225)
    monkeypatch.setattr(climbing, "restart_far", lambda climber: None)
    without = epsball.evaluate(model, "mnist", n=400, eps=0.225)
    assert result.robust_accuracy < without.robust_accuracy - 0.01
