import pytest
import torch
from torch import nn

import epsball
from epsball import EpsballError
from epsball.records.locking import locked
from specimens import Around, convolutional, labelled, linear

DATA = labelled(linear(), 41)
RECIPE = {"eps": 0.03, "validation": 10, "validation_steps": 1, "select": "last"}


def flat(model):
    return nn.utils.parameters_to_vector(model.parameters()).detach()


def test_a_step_of_two_workers_has_one_workers_gradient():
    """At a rate of 1, one step of SGD on all 31 examples moves the weights by the gradient."""
    model = convolutional()
    model[1] = model[3] = nn.Identity()
    step = {"defense": "standard", "epochs": 1, "optimizer": "sgd", "lr": 1, "shift": 1}
    alone, shared = (epsball.train(RECIPE | step, model, DATA, workers=n) for n in (1, 2))
    expected, found = (flat(model) - flat(run.model) for run in (alone, shared))
    assert expected.norm() > 0.1 and (found - expected).norm() < 1e-5 * expected.norm()
    assert shared.best.loss == pytest.approx(alone.best.loss)
    assert shared.best.passes == alone.best.passes


def test_defenses_with_state_and_unused_weights_train_on_two_workers_and_resume(tmp_path):
    kinds = ["awp", "trades:steps=1"], "free-at:repeats=2", "rocl:steps=1", "spectral-norm"
    recipe = RECIPE | {"average": 0.9}
    recipe["stages"] = [{"defense": kind, "epochs": 2, "batch_size": 14} for kind in kinds]

    def interrupt(progress):
        if len(progress.epochs) == 1:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        epsball.train(recipe, convolutional(), DATA, out=tmp_path, progress=interrupt)
    run = epsball.train(recipe, convolutional(), DATA, out=tmp_path, workers=2)
    assert [epoch.stage for epoch in run.epochs] == [1, 1, 2, 2, 3, 3, 4, 4]
    assert torch.isfinite(flat(run.model)).all() and not flat(run.model).equal(
        flat(convolutional())
    )


def test_two_trainings_cannot_share_a_folder(tmp_path):
    with locked(tmp_path), pytest.raises(EpsballError, match="Another run is using"):
        epsball.train(RECIPE | {"defense": "standard", "epochs": 1}, linear(), DATA, out=tmp_path)


def test_training_does_not_resume_with_other_code(tmp_path):
    recipe = RECIPE | {"defense": "standard", "epochs": 1}
    epsball.train(recipe, Around(linear(), lambda model, x: model(x)), DATA, out=tmp_path)
    with pytest.raises(EpsballError, match="the model's code differs"):
        epsball.train(recipe, Around(linear(), lambda model, x: model(x * x)), DATA, out=tmp_path)
