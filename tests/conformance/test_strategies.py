import pytest
import torch
from hypothesis import Phase, find, given, settings
from hypothesis import strategies as st

from epsball import testing

SHAPE = 2, 1, 4, 4


@pytest.mark.parametrize(
    ("strategy", "wanted"),
    [
        (testing.images(SHAPE), lambda x: bool((x == 0).all())),
        (testing.images(SHAPE), lambda x: bool((x == 1).all())),
        (testing.images(SHAPE), lambda x: len(x.unique()) > 9 and x.equal((x * 255).round() / 255)),
        (testing.shapes(), lambda shape: shape[1:] == (3, 8, 40)),
        (testing.shapes(), lambda shape: shape[1:] == (1, 16, 24)),
        (testing.shapes(), lambda shape: shape[0] == 1),
        (testing.budgets("L2"), lambda eps: eps == 0),
        (testing.dtypes(), lambda dtype: dtype == torch.bfloat16),
    ],
)
def test_the_hard_inputs_are_drawn(strategy, wanted):
    assert wanted(find(strategy, wanted, settings=settings(phases=[Phase.generate])))


@settings(max_examples=30)
@given(st.data(), testing.shapes(), testing.dtypes())
def test_tiny_models_classify_the_images(data, shape, dtype):
    x = data.draw(testing.images(shape, dtype))
    logits = data.draw(testing.tiny_models(shape, dtype))(x.to(dtype))
    assert x.shape == shape and x.element_size() >= 4
    assert x.min() >= 0 and x.max() <= 1
    assert len(logits) == len(x) and logits.shape[1] >= 2 and logits.isfinite().all()
