import copy
import math
from contextlib import contextmanager

import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy

import epsball
from epsball import EpsballError, PluginError, TrainingDefense
from epsball.registry import Registry
from epsball.training import history
from epsball_plugins.defenses import PLUGINS
from training.toys import RECIPE, bars, fit, linear, same_weights, spy, stateful

BUILT_IN = [
    name
    for name in PLUGINS
    if issubclass(Registry().find("defenses", name).load(), TrainingDefense)
]


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("sgd", lambda p: torch.optim.SGD(p, 0.05, momentum=0.9, weight_decay=0.1)),
        ("adam", lambda p: torch.optim.Adam(p, 0.05, weight_decay=0.1)),
        ("adamw", lambda p: torch.optim.AdamW(p, 0.05, weight_decay=0.1)),
    ],
)
def test_the_loop_matches_a_plain_one_on_the_same_batches(name, make):
    batches = []
    run = fit(defense=spy(batches), optimizer=name, weight_decay=0.1, select="last")
    model = linear()
    optimizer = make(model.parameters())
    for batch in batches:
        optimizer.zero_grad()
        cross_entropy(model(batch.x), batch.y).backward()
        optimizer.step()
    torch.testing.assert_close(run.model.state_dict(), model.state_dict())


class Descent(TrainingDefense):
    """Under plain SGD, each update lowers the bias by exactly the learning rate."""

    def loss(self, batch):
        return batch.model[1].bias[0]


MIDDLES = [(update + 0.5) / 2 for update in range(10)]


@pytest.mark.parametrize(
    ("keys", "rates"),
    [
        ({}, [1] * 10),
        ({"warmup": 1}, [0.25, 0.75] + [1] * 8),
        ({"schedule": "step", "milestones": [2, 4]}, [1] * 4 + [0.1] * 4 + [0.01] * 2),
        ({"schedule": "cosine"}, [math.cos(math.pi * t / 10) ** 2 for t in MIDDLES]),
        ({"schedule": "cyclic"}, [min(t / 2, (5 - t) / 3) for t in MIDDLES]),
    ],
)
def test_schedules_set_each_updates_rate(keys, rates):
    biases = []
    defenses = [Descent(), spy(biases, lambda batch: batch.model[1].bias[0].item())]
    plain = {"optimizer": "sgd", "momentum": 0, "lr": 1, "select": "last"}
    run = fit(defense=defenses, epochs=5, batch_size=64, **plain, **keys)
    steps = -torch.tensor([*biases, run.model[1].bias[0].item()]).diff()
    assert steps.tolist() == pytest.approx(rates, abs=1e-5)


def test_eps_ramps_to_the_training_eps_while_validation_keeps_its_own():
    seen = []
    run = fit(defense=spy(seen, lambda batch: batch.threat.eps), train_eps=0.4, eps_ramp=1)
    assert seen == pytest.approx([0.05, 0.15, 0.25, 0.35] + [0.4] * 4)
    assert run.threat == epsball.Threat("Linf", 0.1)


def test_the_average_weights_each_update_geometrically():
    weights = []
    watcher = spy(weights, lambda batch: batch.model[1].weight.detach().clone())
    last = fit(defense=watcher, select="last").model[1].weight
    shares = 0.7 ** torch.arange(7, -1, -1.0)
    expected = (torch.stack([*weights[1:], last], -1) * shares).sum(-1) / shares.sum()
    torch.testing.assert_close(fit(average=0.7, select="last").model[1].weight, expected)


def test_validation_examples_are_never_trained_on_and_the_rest_are_once_an_epoch():
    images = []
    fit(defense=spy(images, lambda batch: batch.x))
    first, second = torch.cat(images).flatten(1).split(128)
    assert len(first.unique(dim=0)) == 128
    assert torch.equal(first.unique(dim=0), second.unique(dim=0))
    assert not torch.equal(first, second)


def test_validation_matches_the_closed_form_of_a_linear_model():
    images = []
    run = fit(defense=spy(images, lambda batch: batch.x), eps=0.17, validation_steps=10)
    x, y = bars()
    held = ~(x.flatten(1)[:, None] == torch.cat(images).flatten(1)).all(2).any(1)
    logits, weight = run.model(x[held]), run.model[1].weight
    margin = (logits[:, 0] - logits[:, 1]) * (1 - 2 * y[held])
    robust = (margin > 0.17 * (weight[0] - weight[1]).abs().sum()).float().mean().item()
    assert 0 < robust < 1
    assert run.best.robust_accuracy == pytest.approx(robust)
    assert run.best.clean_accuracy == pytest.approx((margin > 0).float().mean().item())


class Sabotage(TrainingDefense):
    """Learns the wrong labels."""

    def loss(self, batch):
        return cross_entropy(batch.model(batch.x), 1 - batch.y)


def test_a_collapse_is_reported_and_the_best_epoch_is_kept():
    stages = [{"epochs": 2}, {"defense": Sabotage(), "epochs": 3, "lr": 0.5}]
    run = fit(stages=stages)
    assert [epoch.collapsed for epoch in run.epochs] == [False, False, True, True, True]
    assert run.best.epoch == 2
    assert same_weights(run.model, fit(select="last").model)
    assert fit(stages=stages, select="last").best.epoch == 5
    assert len(fit(stages=stages, stop_on_collapse=True).epochs) == 3


def test_a_probe_stage_changes_only_the_last_layer():
    before = fit(stateful(), select="last").model.state_dict()
    after = fit(stateful(), select="last", stages=[{}, {"learn": "head"}]).model.state_dict()
    assert {key for key in before if not torch.equal(before[key], after[key])} == {
        "5.weight",
        "5.bias",
    }


def test_defenses_combine_replay_and_train_what_they_keep():
    events, heads = [], []

    class WithHead(TrainingDefense):
        def prepare(self, model, x, y):
            heads.append(nn.Linear(2, 2))
            heads.append(copy.deepcopy(heads[0]))
            return heads[0]

        def replays(self):
            return 3

        def loss(self, batch):
            events.append("loss")
            return cross_entropy(batch.kept["WithHead"](batch.model(batch.x)), batch.y)

    class Around(TrainingDefense):
        @contextmanager
        def around_update(self, batch):
            before = batch.model[1].weight.clone()
            events.append("before")
            yield
            events.append("same" if torch.equal(before, batch.model[1].weight) else "stepped")

    fit(defense=[Around(), WithHead()], epochs=1)
    assert events == ["before", "loss", "stepped"] * 4
    assert not same_weights(*heads)


def test_passes_are_counted():
    run = fit(defense="pgd-at:steps=3", eps=1e-4, lr=0.2, epochs=3)
    assert run.epochs[-1].clean_accuracy == 1
    assert run.epochs[-1].passes == 128 * (3 + 1) * 2 + 32 * (1 + (3 + 1) * 2)


def test_a_seed_fixes_the_result_and_the_callers_world_is_left_alone():
    model, (x, y) = stateful(), bars()
    state = torch.get_rng_state()
    with torch.no_grad():
        run = fit(model, (x, y), defense="fast-at", shift=1)
    assert torch.equal(state, torch.get_rng_state())
    assert model.training and same_weights(model, stateful()) and torch.equal(x, bars()[0])
    assert not run.model.training and not run.model._forward_hooks
    assert same_weights(run.model, fit(model, defense="fast-at", shift=1).model)
    assert not same_weights(run.model, fit(model, defense="fast-at", shift=1, seed=1).model)


@pytest.mark.parametrize(("norm", "mixed"), [("Linf", False), ("L2", True)])
@pytest.mark.parametrize("defense", BUILT_IN)
def test_every_defense_resumes_and_makes_no_tensor_on_the_default_device(
    tmp_path, monkeypatch, defense, norm, mixed
):
    def kill(progress):
        if progress.epochs:
            raise KeyboardInterrupt

    monkeypatch.setattr(history, "write_plot", lambda *_: None)
    model, data = stateful(), bars(48)
    del model[3]
    keys = {"defense": defense, "norm": norm, "mixed_precision": mixed, "average": 0.5}
    keys |= {"shift": 1, "flip": True, "cutout": 1, "crop": 0.1, "rotate": 5, "jitter": 0.1}
    keys |= {"validation": 8, "validation_steps": 1, "select": "last"}
    with pytest.raises(KeyboardInterrupt), torch.device("meta"):
        fit(model, data, out=tmp_path, progress=kill, **keys)
    resumed = fit(model, data, out=tmp_path, **keys).model
    assert same_weights(resumed, fit(model, data, **keys).model)
    assert not same_weights(resumed, model)


@pytest.mark.parametrize(("mixed", "dtype"), [(None, torch.float32), (True, torch.bfloat16)])
def test_a_cpu_uses_bfloat16_only_when_asked_and_only_in_the_loss(mixed, dtype):
    model, seen = linear(), set()
    model.register_forward_hook(lambda module, _, out: seen.add((module.training, out.dtype)))
    fit(model, mixed_precision=mixed)
    assert seen == {(True, dtype), (False, torch.float32)}


def test_a_last_batch_of_one_does_not_trip_batch_norm():
    fit(nn.Sequential(*linear(), nn.BatchNorm1d(2)), bars(65))


class Crash(TrainingDefense):
    def loss(self, batch):
        raise KeyError("oops")


class Unreduced(TrainingDefense):
    def loss(self, batch):
        return batch.model(batch.x)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"defense": ["pgd-at", "fast-at"]}, "each have a loss"),
        ({"defense": ["standard", "pgd-at"]}, "each have a loss"),
        ({"defense": ["awp", "awp:gamma=0.1"]}, "twice"),
        ({"defense": Unreduced()}, "scalar"),
        ({"validation": 160}, "leaves none"),
        ({"model": nn.Linear(3, 2)}, r"fails on images of shape \(1, 4, 4\)"),
        ({"model": nn.Conv2d(1, 2, 1)}, r"shape \(n, classes\)"),
        ({"model": nn.Flatten()}, "no parameters"),
        ({"data": (bars()[0], torch.arange(160) % 3)}, "2 outputs, but the data has 3"),
        ({"data": (bars()[0] * 255, bars()[1])}, "Divide them by 255"),
    ],
)
def test_bad_input_is_named(keys, message):
    with pytest.raises(EpsballError, match=message):
        fit(**keys)


def test_a_crash_names_the_defense():
    with pytest.raises(PluginError, match="crash failed: KeyError"):
        fit(defense=Crash())


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("mixed", [False, True])
def test_a_gpu_learns_as_the_cpu_does(mixed):
    keys = {"defense": "pgd-at:steps=2", "epochs": 5, "average": 0.5, "mixed_precision": mixed}
    run = epsball.train(RECIPE | keys, stateful(), bars(), device="cuda")
    on_cpu = fit(stateful(), **keys)
    assert run.best.robust_accuracy == pytest.approx(on_cpu.best.robust_accuracy, abs=0.15)
    assert all(p.is_cuda and p.dtype == torch.float32 for p in run.model.parameters())
