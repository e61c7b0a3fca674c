"""Attacks that see labels alone, held to the exact answer on linear models."""

import pytest
import torch

from specimens import codes, evaluate, labelled, linear

SHAPE = 2, 8, 8
MODEL = linear(4, SHAPE)
X, Y = labelled(MODEL, 12, SHAPE)
WEIGHT = MODEL[1].weight.detach()


def breakable(norm, eps):
    """Which examples have a break. In L2 it ignores the box, which changes little."""
    normals, logits = WEIGHT - WEIGHT[Y, None], MODEL(X).detach()
    room = torch.where(normals > 0, 1 - X.flatten(1)[:, None], X.flatten(1)[:, None])
    pulls, order = normals.abs().sort(2, descending=True)
    room = room.gather(2, order)
    gains = {
        "Linf": (pulls * room.clamp_max(eps)).sum(2),
        "L2": eps * pulls.norm(dim=2),
        "L1": (pulls * (eps - room.cumsum(2) + room).clamp_min(0).minimum(room)).sum(2),
        "L0": (pulls * room).topk(int(eps)).values.sum(2),
    }[norm]
    return (logits - logits.gather(1, Y[:, None]) + gains > 0).any(1)


@pytest.mark.parametrize(
    ("attack", "norm", "eps"),
    [
        ("boundary-walk:queries=5000", "Linf", 0.015),
        ("boundary-walk:queries=5000", "L2", 0.15),
        ("boundary-walk:queries=5000", "L1", 0.4),
        ("boundary-walk:queries=5000", "L0", 1),
        ("rays:queries=700", "Linf", 0.015),
    ],
)
def test_it_breaks_every_example_that_is_not_on_the_edge(attack, norm, eps):
    result = evaluate(lambda x: MODEL(x).argmax(1), (X, Y), attacks=attack, norm=norm, eps=eps)
    clear = breakable(norm, eps * (1 if norm == "L0" else 0.8 if "rays" in attack else 0.95))
    assert 2 < clear.sum() < 12 and result.broken[clear].all()


def test_the_walk_reaches_a_target():
    settings = {"norm": "L2", "eps": 0.6, "target": 1, "train_data": labelled(MODEL, 30, SHAPE)}
    white = evaluate(MODEL, (X, Y), attacks="pgd", **settings)
    black = evaluate(MODEL, (X, Y), attacks="boundary-walk:queries=4000", **settings)
    assert white.broken.sum() > 2 and black.broken[white.broken].all()


def test_a_walk_with_nowhere_to_start_is_flagged():
    data = X, torch.zeros_like(Y)
    result = evaluate(lambda x: [0] * len(x), data, attacks="boundary-walk:queries=500")
    assert "no-start" in codes(result.flags)
