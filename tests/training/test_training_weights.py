"""AWP and the weight constraints."""

import copy
import itertools

import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy

from epsball import EpsballError, Steepest, TrainingDefense
from epsball_plugins.defenses.spectral import SpectralNorm
from epsball_plugins.defenses.weights import OrthogonalInit, Parseval
from training.toys import bars, batch_of, fit, linear, same_weights, seeded, spy, stateful

ONE_PLAIN_STEP = {"epochs": 1, "batch_size": 128, "optimizer": "sgd", "momentum": 0}


class Mixed(TrainingDefense):
    """Draws before and after its attack, and notes what it then trains on."""

    def __init__(self, seen):
        object.__setattr__(self, "seen", seen)

    def loss(self, batch):
        x = batch.view() + batch.attack(Steepest(0.05), 2) + batch.view()
        self.seen.append((x, batch.y))
        return cross_entropy(batch.model(x), batch.y)


def test_awp_steps_from_the_perturbed_weights_and_then_takes_the_perturbation_off():
    seen = []
    run = fit(defense=[Mixed(seen), "awp:gamma=0.3"], shift=1, **ONE_PLAIN_STEP)
    (x, y), (again, _) = seen
    assert torch.equal(x, again)
    weight, bias = linear()[1].parameters()

    def gradients(at):
        return torch.autograd.grad(cross_entropy(x.flatten(1) @ at.T + bias, y), [weight, bias])

    uphill = gradients(weight)[0]
    steps = gradients(weight + (0.3 * weight.norm() * uphill / uphill.norm()).detach())
    torch.testing.assert_close(run.model[1].weight, weight - 0.05 * steps[0])
    torch.testing.assert_close(run.model[1].bias, bias - 0.05 * steps[1])


def test_awp_attacks_once_and_moves_batch_norm_once():
    modes = []
    model = stateful()
    model.register_forward_pre_hook(lambda module, _: modes.append(module.training))
    run = fit(model, defense=["trades:steps=3", "awp"], **ONE_PLAIN_STEP)
    assert modes[1:10] == [False] * 4 + [True] * 2 + [False] + [True] * 2
    assert run.model[1].num_batches_tracked == 2


def test_awp_waits_for_its_warmup_and_joins_pgd_training_by_default():
    plain = fit(defense="pgd-at").model
    assert same_weights(fit(defense="awp:warmup=2").model, plain)
    assert not same_weights(fit(defense="awp:warmup=1").model, plain)
    assert same_weights(fit(defense=["standard", "awp:warmup=2"]).model, fit().model)


@pytest.mark.parametrize("loss", ["free-at:repeats=2", "advcl:steps=1,most_clusters=2", "ibp"])
def test_awp_and_a_constraint_join_losses_with_state_of_their_own(loss):
    model = convolutional(kernel_size=3)
    plain, joined = (
        fit(model, large_bars(), defense=[*awp, "spectral-norm", loss], epochs=1).model
        for awp in ([], ["awp:gamma=1e-6"])
    )
    assert not same_weights(plain, joined)
    torch.testing.assert_close(plain[0].weight, joined[0].weight, atol=0.01, rtol=0)


def convolutional(**options):
    conv = seeded(lambda: nn.Conv2d(2, 4, **options))
    features = conv(torch.zeros(1, 2, 6, 6)).numel()
    return nn.Sequential(conv, nn.ReLU(), nn.Flatten(), seeded(lambda: nn.Linear(features, 2)))


def operator_norm(layer, shape):
    return torch.linalg.matrix_norm(as_matrix(layer, shape), 2)


def as_matrix(layer, shape):
    basis = torch.eye(torch.Size(shape).numel()).view(-1, *shape)
    return (layer(basis) - layer(0 * basis)).flatten(1)


def large_bars():
    x, y = bars()
    return nn.functional.pad(x, [1] * 4).repeat(1, 2, 1, 1), y


GEOMETRIES = pytest.mark.parametrize(
    "options",
    [
        {"kernel_size": 3, "padding": 1},
        {"kernel_size": 4, "stride": 2, "padding": 1},
        {"kernel_size": 2, "stride": 2, "dilation": 2, "groups": 2},
    ],
)


@GEOMETRIES
def test_spectral_norm_bounds_the_convolution_and_not_its_reshaped_kernel(options):
    keys = {"defense": ["spectral-norm:bound=1.5", "fast-at"], "schedule": "cosine", "epochs": 6}
    model = fit(convolutional(**options), large_bars(), lr=0.01, **keys).model
    assert operator_norm(model[0], (2, 6, 6)).item() == pytest.approx(1.5, rel=0.03)
    assert torch.linalg.matrix_norm(model[3].weight, 2).item() == pytest.approx(1.5, rel=0.03)
    assert torch.linalg.matrix_norm(model[0].weight.flatten(1), 2) < 1.4
    assert model.state_dict().keys() == convolutional(**options).state_dict().keys()


def test_spectral_norms_gradient_is_that_of_the_weight_over_its_norm():
    batch, defense = batch_of(linear()), SpectralNorm(bound=2)
    batch.kept["SpectralNorm"] = seeded(lambda: defense.prepare(batch.model, batch.x, batch.y))
    with torch.no_grad():
        for _ in range(100):
            defense.after_update(batch)
    weight, bias = copy.deepcopy(batch.model[1]).parameters()
    logits = batch.x.flatten(1) @ (2 * weight / torch.linalg.matrix_norm(weight, 2)).T + bias
    cross_entropy(logits, batch.y).backward()
    with defense.around_update(batch):
        defense.loss(batch).backward()
    torch.testing.assert_close(batch.model[1].weight.grad, weight.grad)


def test_parsevals_step_is_the_papers():
    for shape, beta in itertools.product([(3, 5), (5, 3)], [3e-4, 0.5]):
        layer = seeded(lambda: nn.Linear(*shape))  # noqa: B023
        w = layer.weight.detach().clone()
        with torch.no_grad():
            Parseval(beta=beta).after_update(batch_of(layer))
        torch.testing.assert_close(layer.weight, (1 + beta) * w - beta * w @ w.T @ w)


@GEOMETRIES
def test_parseval_layers_stay_orthogonal_and_stretch_nothing(options):
    """With AWP, so that the constraint must wait until the perturbation is off."""
    defense = ["awp:gamma=0.2", "parseval:beta=0.5", "standard"]
    model = fit(convolutional(**options), large_bars(), defense=defense, lr=0.003).model
    assert 0.6 < operator_norm(model[0], (2, 6, 6)) < 1.002
    torch.testing.assert_close(model[3].weight @ model[3].weight.T, torch.eye(2), atol=2e-3, rtol=0)


def test_orthogonal_init_is_orthogonal_and_has_no_favoured_sign():
    model = nn.ModuleList(nn.Conv2d(2, 3, 2) for _ in range(100))
    model.to(memory_format=torch.channels_last)
    seeded(lambda: OrthogonalInit(gain=2).prepare(model, *bars()))
    weights = torch.stack([layer.weight.flatten(1) for layer in model])
    torch.testing.assert_close(weights @ weights.mT, 4 * torch.eye(3).expand(100, 3, 3))
    assert 30 < (weights[:, 0, 0] > 0).sum() < 70


def test_orthogonal_init_constrains_nothing_afterwards():
    grams = []
    watcher = spy(grams, lambda batch: batch.model[1].weight @ batch.model[1].weight.T)
    fit(defense=["orthogonal-init", watcher])
    assert (
        (grams[0] - torch.eye(2)).abs().max() < 1e-5 < 0.5 < (grams[-1] - torch.eye(2)).abs().max()
    )


@pytest.mark.parametrize("name", ["spectral-norm", "parseval", "orthogonal-init"])
def test_a_constraint_leaves_a_probes_frozen_layers_alone(name):
    run = fit(stateful(), defense=name, learn="head")
    assert torch.equal(run.model[0].weight, stateful()[0].weight)


def test_a_constraint_refuses_weights_that_it_cannot_set():
    model = linear()
    nn.utils.parametrizations.weight_norm(model[1])
    with pytest.raises(EpsballError, match="plain weights"):
        fit(model, defense="parseval")
