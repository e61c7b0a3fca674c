import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy, softplus

from epsball import Batch, Steepest, Threat, augment
from epsball_plugins.defenses.adversarial import FastTraining, PGDTraining
from epsball_plugins.defenses.standard import Standard
from training.toys import bars, fit, linear, stateful


def batch_of(model, norm="Linf", eps=0.1, ramp=1.0):
    x, y = bars()
    generator = torch.Generator().manual_seed(0)
    return Batch(model, x, y, x, Threat(norm, eps), ramp, 0.0, generator, nn.ModuleDict())


def inputs_to(defense, batch):
    seen = []
    batch.model.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].detach()))
    defense.loss(batch)
    return seen


def test_standard_is_cross_entropy():
    batch = batch_of(linear())
    assert Standard().loss(batch) == cross_entropy(batch.model(batch.x), batch.y)


@pytest.mark.parametrize(("norm", "dual"), [("Linf", 1), ("L2", 2)])
def test_pgd_training_reaches_a_linear_models_worst_case(norm, dual):
    batch = batch_of(linear(), norm)
    logits, weight = batch.model(batch.x), batch.model[1].weight
    margin = (logits[:, 0] - logits[:, 1]) * (1 - 2 * batch.y)
    worst = softplus(0.1 * (weight[0] - weight[1]).norm(dual) - margin).mean()
    torch.testing.assert_close(PGDTraining(steps=20, step_size=0.1).loss(batch), worst)


def test_pgd_steps_shrink_and_follow_the_ramp():
    defense = PGDTraining(steps=3, step_size=0.06, last_step_size=0.02)
    path = torch.stack(inputs_to(defense, batch_of(linear(), ramp=0.5)))
    assert path.diff(dim=0).abs().flatten(1).amax(1).tolist() == pytest.approx(
        [0.03, 0.02, 0.01], abs=1e-6
    )


def test_fast_training_takes_one_long_step_from_a_uniform_start():
    batch = batch_of(linear())
    start, end = inputs_to(FastTraining(), batch)
    noise = start - batch.x
    assert noise.std().item() == pytest.approx(0.1 / 3**0.5, rel=0.05)
    weight = batch.model[1].weight
    uphill = ((weight[1] - weight[0]).sign() * (1 - 2 * batch.y[:, None])).view_as(noise)
    torch.testing.assert_close(end, batch.x + (noise + 0.125 * uphill).clamp(-0.1, 0.1))


@pytest.mark.parametrize("threat", [("Linf", 0.5), ("L2", 2.0)])
def test_an_attack_is_fresh_allowed_and_leaves_the_model_alone(threat):
    batch = batch_of(stateful(), *threat)
    first, second = (batch.attack(Steepest(0.2), 2) for _ in range(2))
    assert not torch.equal(first, second)
    assert batch.threat.nearly_allows(batch.x, first).all()
    assert batch.model.training and batch.model[1].num_batches_tracked == 0
    assert all(p.grad is None and p.requires_grad for p in batch.model.parameters())


def test_an_attack_takes_another_start_loss_and_output():
    batch = batch_of(linear())
    brighter = batch.attack(
        Steepest(0.02), 2, start=batch.x, model=nn.Flatten(), loss=lambda z, rows: z.sum(1)
    )
    torch.testing.assert_close(brighter, bars()[0] + 0.04)


@pytest.mark.parametrize("defense", ["pgd-at:steps=3", "fast-at"])
def test_adversarial_training_drops_a_feature_that_is_predictive_but_weak(defense):
    y = torch.arange(400) % 2
    x = (0.47 + 0.06 * y).view(-1, 1).repeat(1, 16)
    x[:, 0] = torch.where(torch.arange(400) % 10 == 0, 1 - y, y)
    keys = {"data": (x.view(-1, 1, 4, 4), y), "epochs": 20, "validation": 100, "lr": 0.3}
    assert fit(**keys).best.robust_accuracy < 0.6
    assert fit(**keys, defense=defense).best.robust_accuracy > 0.8


def augmented(**changes):
    image = torch.rand(3, 5, 6, generator=torch.Generator().manual_seed(0)) + 0.1
    return image, augment(
        image.expand(300, -1, -1, -1), torch.Generator().manual_seed(0), **changes
    )


def test_shifts_and_flips_give_every_crop_of_the_padded_image_and_nothing_else():
    image, outputs = augmented(shift=1, flip=True)
    padded = nn.functional.pad(image, [1] * 4)
    crops = torch.stack([padded[:, i : i + 5, j : j + 6] for i in range(3) for j in range(3)])
    assert torch.equal(outputs.unique(dim=0), torch.cat([crops, crops.flip(3)]).unique(dim=0))


def test_cutout_blacks_out_a_square_cut_at_the_edges():
    image, outputs = augmented(cutout=3)
    assert ((outputs == image) | (outputs == 0)).all()
    assert set((outputs == 0).sum((1, 2, 3)).tolist()) == {3 * 4, 3 * 6, 3 * 9}
