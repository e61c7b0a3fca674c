"""`epsball.load_model` and `epsball.load_data`, for use outside a run."""

from typing import Any, Literal

from torch import Tensor, nn

from epsball.loading import examples, models
from epsball.loading.specs import with_own
from epsball.options import check_keywords
from epsball.registry import Registry


def load_model(model: object, **settings: Any) -> nn.Module:
    """The module that `evaluate` would run, with any normalisation inside it.

    Args:
        model: As for `evaluate`. One that is built here comes in eval mode.
        settings: `weights`, `weights_key`, `mean`, `std` and `trust_code`, as for `evaluate`.
    """
    check_keywords(settings, load_model, models.load_model)
    unset = dict.fromkeys(("weights", "weights_key", "mean", "std"))
    model, settings = with_own(model, **unset | settings)
    module = models.load_model(model, Registry(), **settings).module
    return module if callable(model) else module.eval()


def load_data(
    data: object, n: int | None = None, split: Literal["train", "test"] = "test"
) -> tuple[Tensor, Tensor]:
    """The first `n` images, as floats in [0, 1], and their labels.

    Args:
        data: As for `evaluate`.
        n: All by default.
        split: Which part of data that has several.
    """
    found = examples.load_examples(data, n, Registry(), split)
    x, y = found.take(0, len(found))
    found.check_brightest(float(x.max()))
    return x, y
