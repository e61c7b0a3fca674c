"""Hypothesis strategies for the inputs that break attacks."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from hypothesis import strategies as st
from torch import Tensor, nn

from epsball.testing.samples import IMAGE_KINDS, MODEL_KINDS, Shape, make_images, make_model
from epsball.threat.ball import Threat
from epsball.threat.norms import LINF, NORMS
from epsball.threat.props import build_threat, measure_of

_SEEDS = st.integers(0, 2**16)
_CLASSES = st.sampled_from([2, 3, 4, 10])
_IMAGE_KINDS = st.sampled_from(list(IMAGE_KINDS))
_MODEL_KINDS = st.sampled_from(MODEL_KINDS)


def shapes() -> st.SearchStrategy[Shape]:
    """Shapes of a batch: from one image to five, square or not, down to a single pixel."""
    sizes = st.sampled_from([(1, 4, 4), (3, 8, 40), (1, 16, 24), (3, 5, 5), (2, 7, 1), (1, 1, 1)])
    return st.builds(lambda n, size: (n, *size), st.integers(1, 5), sizes)


def dtypes() -> st.SearchStrategy[torch.dtype]:
    """The dtypes of a model's weights."""
    return st.sampled_from([torch.float32, torch.float64, torch.float16, torch.bfloat16])


def images(shape: Shape, dtype: torch.dtype = torch.float32) -> st.SearchStrategy[Tensor]:
    """Batches in [0, 1], in float32 or better: all black, all white, 8-bit levels and others."""
    return st.builds(make_images, _IMAGE_KINDS, st.just(shape), st.just(dtype), _SEEDS)


def budgets(norm: str = "Linf") -> st.SearchStrategy[float]:
    """Values of eps, from 0 to more than the box needs."""
    measure = measure_of(norm)
    if measure in NORMS and measure.order == 0:
        return (st.sampled_from([0, 1, 2, 1000]) | st.integers(0, 40)).map(float)
    most = 40.0 if measure in NORMS and measure != LINF else 1.0
    usual = st.sampled_from([0.0, 1e-7, 1 / 255, 8 / 255, 0.3, 0.5, most])
    return usual | st.floats(0, most, allow_subnormal=False)


def threats(norms: Sequence[str] = NORMS) -> st.SearchStrategy[Threat]:
    return st.one_of([st.builds(build_threat, st.just(norm), budgets(norm)) for norm in norms])


def tiny_models(shape: Shape, dtype: torch.dtype = torch.float32) -> st.SearchStrategy[nn.Module]:
    """Linear, fully connected and convolutional classifiers, with two to ten classes."""
    return st.builds(make_model, _MODEL_KINDS, st.just(shape), _CLASSES, st.just(dtype), _SEEDS)


@dataclass(frozen=True, repr=False)
class Case:
    """One problem for a plugin. Its `repr` is enough to build it again."""

    threat: Threat
    images: str = "uniform"
    shape: Shape = (3, 1, 4, 4)
    model: str = "linear"
    classes: int = 4
    dtype: torch.dtype = torch.float32
    seed: int = 0

    def __repr__(self) -> str:
        others = (f"{key}={value!r}" for key, value in vars(self).items() if key != "threat")
        return f"Case(build_threat({self.threat.spec!r}, {self.threat.eps!r}), {', '.join(others)})"

    def build(self) -> tuple[nn.Module, Tensor, Tensor]:
        """A fresh model and images, labelled by that model so that there is something to break."""
        model = make_model(self.model, self.shape, self.classes, self.dtype, self.seed)
        x = make_images(self.images, self.shape, self.dtype, self.seed)
        with torch.no_grad():
            return model, x, model(x.to(self.dtype)).argmax(1)


def cases(norms: Sequence[str] = NORMS) -> st.SearchStrategy[Case]:
    """Whole problems, drawn from all the strategies above."""
    return st.builds(
        Case, threats(norms), _IMAGE_KINDS, shapes(), _MODEL_KINDS, _CLASSES, dtypes(), _SEEDS
    )
