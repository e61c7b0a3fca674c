"""The check that transformations of pictures share."""

from torch import Tensor

from epsball import EpsballError


def need_pictures(x: Tensor) -> None:
    if x.ndim != 4:
        raise EpsballError(f"it needs images as (n, channels, height, width), not {tuple(x.shape)}")
