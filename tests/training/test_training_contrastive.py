import itertools
import math

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.functional import cosine_similarity, cross_entropy

from epsball import EpsballError
from epsball_plugins.defenses.advcl import AdvCL, high_pass
from epsball_plugins.defenses.contrastive import nt_xent
from epsball_plugins.defenses.rocl import RoCL
from training.toys import bars, batch_of, fit, passing_through, same_weights, seeded, spy, stateful


def by_hand(*views, temperature=0.5):
    rows, n, losses = torch.cat(views), len(views[0]), []
    similar = cosine_similarity(rows[:, None], rows, dim=2).div(temperature).exp().tolist()
    for i, j in itertools.permutations(range(len(rows)), 2):
        if i % n == j % n:
            losses.append(-math.log(similar[i][j] / (sum(similar[i]) - similar[i][i])))
    return np.mean(losses)


def encoder():
    return seeded(lambda: nn.Sequential(nn.Flatten(), nn.Linear(16, 8), nn.Tanh(), nn.Linear(8, 2)))


def prepared(defense, model):
    batch = batch_of(model, n=6, augmentation={"shift": 1})
    batch.x = batch.view()
    kept = seeded(lambda: defense.prepare(model.eval(), batch.original, batch.y)).train()
    model.train()
    batch.kept[type(defense).__name__] = kept
    return batch, kept


@pytest.mark.parametrize("count", [2, 3, 4])
def test_nt_xent_is_the_mean_over_every_positive_pair(count):
    views = torch.randn(count, 5, 7, generator=torch.Generator().manual_seed(0))
    found = nt_xent(*views, temperature=0.3).mean().item()
    assert found == pytest.approx(by_hand(*views, temperature=0.3), rel=1e-5)


def test_rocl_attacks_one_view_against_the_other_and_adds_its_two_losses():
    batch, projector = prepared(defense := RoCL(), encoder())
    loss, (first, second, start, *_, adversarial), _ = passing_through(defense, batch)
    assert torch.equal(first, batch.x) and not torch.equal(first, second)
    assert batch.threat.nearly_allows(first, adversarial).all()
    one, two, began, attacked = (
        projector(encoder()[:-1](x)) for x in (first, second, start, adversarial)
    )
    assert by_hand(attacked, two) > by_hand(began, two)
    expected = by_hand(one, two, attacked) + by_hand(attacked, two) / 256
    assert loss.item() == pytest.approx(expected, rel=1e-5)


def test_advcl_has_four_views_and_a_second_attack_on_its_clusters():
    batch, parts = prepared(defense := AdvCL(steps=2, radius=1, most_clusters=10), encoder())
    loss, inputs, _ = passing_through(defense, batch)
    images, on_clusters = [*inputs[:3], inputs[-2]], inputs[-1]
    torch.testing.assert_close(images[2], batch.original - batch.original.mean((2, 3), True))
    assert all(batch.threat.nearly_allows(batch.original, x).all() for x in inputs[3:])
    assert not torch.equal(images[3], on_clusters)

    def pseudo(x):
        logits = parts.heads(encoder()[:-1](x))
        two, ten = parts.labels.T
        return (cross_entropy(logits[:, :2], two) + cross_entropy(logits[:, 2:], ten)).item() / 2

    assert pseudo(on_clusters) > pseudo(batch.original)
    contrast = by_hand(*(parts.projector(encoder()[:-1](x)) for x in images))
    assert loss.item() == pytest.approx(contrast + 0.2 * pseudo(on_clusters), rel=1e-5)


def test_advcls_clusters_come_from_the_features():
    x, y = bars()
    labels = seeded(lambda: AdvCL().prepare(encoder(), x, 0 * y)).labels
    assert labels.shape == (160, 5)
    assert torch.equal(labels[:, 0], y) or torch.equal(labels[:, 0], 1 - y)


def test_advcl_keeps_benign_views_out_of_the_models_batch_norm():
    batch, parts = prepared(defense := AdvCL(steps=1), stateful())
    defense.loss(batch).backward()
    own, spare = batch.model[1], parts.norms[0]
    assert (own.num_batches_tracked, spare.num_batches_tracked) == (2, 3)
    assert own.weight.grad.any() and spare.weight.grad.any()


def test_the_high_pass_keeps_only_waves_from_its_radius_on():
    down, across = torch.meshgrid(torch.arange(16) / 16, torch.arange(21) / 21, indexing="ij")
    slow, quick = ((2 * math.pi * (a * down + b * across)).cos() for a, b in [(3, 3), (3, -5)])
    torch.testing.assert_close(high_pass((1 + slow + quick)[None, None], 5)[0, 0], quick)


@pytest.mark.parametrize("defense", ["rocl:steps=1", "advcl:steps=1,most_clusters=2"])
def test_pretraining_reads_no_label_and_a_probe_then_classifies(defense):
    x, y = bars()
    one, other = (fit(encoder(), (x, labels), defense=defense).model for labels in (y, 1 - y))
    assert same_weights(one, other) and same_weights(one[3], encoder()[3])
    assert not same_weights(one[1], encoder()[1])
    stages = [{"defense": defense, "lr": 0.01}, {"learn": "head", "lr": 0.2}]
    assert fit(encoder(), stages=stages).best.clean_accuracy == 1


def test_pretraining_has_views_unless_the_stage_sets_its_own_and_counts_its_passes():
    changed = []
    defense = ["rocl:steps=1", spy(changed, lambda batch: (batch.x != batch.original).any())]
    run = fit(encoder(), defense=defense)
    assert all(changed)
    assert 0 < run.epochs[1].passes - 128 * 4 * 2 <= 32 * (1 + 4 * 2)
    changed.clear()
    fit(encoder(), defense=defense, crop=0, epochs=1)
    assert not any(changed)


def test_pretraining_needs_a_linear_layer():
    with pytest.raises(EpsballError, match=r"nn\.Linear"):
        fit(nn.Sequential(nn.Conv2d(1, 2, 4), nn.Flatten()), defense="rocl")
