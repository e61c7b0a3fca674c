"""Beyond the budget that a model was trained for, few examples survive and all are near a break."""

from pathlib import Path

import epsball

WEIGHTS = Path(__file__).parents[2] / "leaderboard/weights"


def test_the_search_goes_on_while_it_pays():
    model = epsball.load_model("small-cnn", weights=WEIGHTS / "mnist_trades.safetensors")
    x, y = epsball.load_data("mnist", 100)
    result = epsball.evaluate(model, (x, y), norm="L2", eps=2)
    published = epsball.evaluate(model, (x, y), norm="L2", eps=2, attacks="apgd-ce:steps=30")
    assert result.robust_accuracy < min(0.06, published.robust_accuracy / 2)
