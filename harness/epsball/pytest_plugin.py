"""Offers the conformance kit to pytest. It imports torch only for a test that uses it."""

from collections.abc import Callable
from functools import partial

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(
        "--epsball-examples", type=int, help="How many random cases `check_plugin` tries."
    )


@pytest.fixture
def check_plugin(request: pytest.FixtureRequest) -> Callable[..., list[str]]:
    """`epsball.testing.check_plugin`: the checks of `epsball plugins check`."""
    from epsball.testing import check_plugin

    examples = request.config.getoption("--epsball-examples")
    return check_plugin if examples is None else partial(check_plugin, examples=examples)
