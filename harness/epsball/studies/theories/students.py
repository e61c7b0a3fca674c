"""Trains models from scratch and tests them on real data, for the theories that need to."""

from __future__ import annotations

import copy
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn

from epsball import seeds
from epsball.errors import EpsballError
from epsball.intervals import interval
from epsball.options import Count
from epsball.reporting.tables import Cell, Column
from epsball.studies.theories.lab import Lab, Pace, Theory
from epsball.threat.ball import Threat
from epsball.training.defense import combine
from epsball.training.reading import read_recipe
from epsball.training.train import train

USUAL_EPOCHS, MOST_HELD = 10, 100
USUAL_RECIPE = {"optimizer": "adamw", "lr": 4e-3, "weight_decay": 0.1, "schedule": "cyclic"}
SCORES = [
    Column(f"{kind}_accuracy{end}", title or kind.title(), "{:.1%}".format)
    for kind in ("clean", "robust")
    for end, title in (("", ""), ("_low", "From"), ("_high", "To"))
]


@dataclass(frozen=True)
class Trains(Theory):
    """A theory that trains students: new models, which never start from anyone's weights."""

    student: str | None = None
    """Their architecture. By default the recipe's, or else the model's own."""
    recipe: Path | None = None
    """How to train them. Its data, weights, defense, threat and seed are replaced."""
    epochs: Count | None = None
    examples: Count = 50_000
    """The most training examples to use."""
    mixed_precision: bool | None = None
    save: bool = False
    """Whether `out` also gets each training run, and any data set that is built."""


class School:
    """One theory's students. All start from the same new weights, and see the same order."""

    def __init__(self, theory: Trains, lab: Lab, threat: Threat, defenses: list[str]) -> None:
        """Checks all that it can, before any work is spent."""
        if theory.save and lab.folder is None:
            raise EpsballError("save=true needs a folder (--out).")
        self.lab, self.threat, self.searcher = lab, threat, lab.searcher(threat)
        self.folder = lab.folder if theory.save else None
        self.flags: list[str] = []
        for defense in defenses:
            combine([defense], threat, lab.registry)
        chosen = {"epochs": theory.epochs, "mixed_precision": theory.mixed_precision}
        self.overrides: dict[str, object] = {
            **dict.fromkeys(("weights", "dataset", "n")),
            **{key: value for key, value in chosen.items() if value is not None},
            "norm": str(threat.norm),
            "eps": threat.eps,
            "defense": defenses[0],
            # Another seed than a model trained by the same recipe had, whose start it would share.
            "seed": seeds.derive(lab.seed, "student"),
        }
        usual = {**USUAL_RECIPE, "epochs": USUAL_EPOCHS}
        recipe = read_recipe(theory.recipe or usual, self.overrides)
        self.mixed_precision = bool(recipe.mixed_precision)
        self.start: str | nn.Module = theory.student or recipe.model or self._blank()
        self.x, self.y = lab.training(theory.examples)
        self.recipe = theory.recipe or usual | {
            "shift": min(self.x.shape[2:]) // 14 if self.x.ndim == 4 else 0,
            "eps_ramp": 0.3 * (theory.epochs or USUAL_EPOCHS),
            "validation": min(MOST_HELD, 1 + len(self.x) // 20),
            "validation_steps": 1,
            "select": "last",
        }

    @property
    def notes(self) -> list[str]:
        """What the scores mean, and anything that casts doubt on one."""
        about = (
            f"Each student was given {len(self.x):,} training examples. Its scores, with their 95% "
            f"intervals, are on {len(self.lab.data):,} real test examples; robust is at "
            f"{self.threat} under {self.searcher}."
        )
        return [about, *self.flags]

    def score(self, name: str, x: Tensor, y: Tensor, pace: Pace, **changes: object) -> list[Cell]:
        """Trains one student on (x, y), and gives its `SCORES`. `changes` are recipe keys."""
        training, testing = pace.parts(["training", "testing"])
        run = train(
            self.recipe,
            self.start,
            (x, y),
            out=self.folder and self.folder / name,
            overrides=self.overrides | changes,
            device=self.lab.device,
            progress=lambda progress: training(progress.done / progress.total),
        )
        result = self.lab.measure(run.model, self.lab.data, self.threat, testing)
        # Accuracy near chance is a finding here, and no sign of a slip.
        self.flags += [f"{name}: {f}" for f in result.flags if not f.startswith("near-chance")]
        clean = result.clean_accuracy
        return [clean, *interval(clean, result.n), result.robust_accuracy, *result.interval]

    def _blank(self) -> nn.Module:
        """The model's architecture, with every weight drawn afresh."""
        advice = "Name the architecture to train (student=NAME)."
        if self.lab.setting is None:
            raise EpsballError(f"There is no model. {advice}")
        loaded = self.lab.setting.loaded
        module = loaded.module
        if "mean" in loaded.origin:
            module = module.get_submodule("model")
            self.overrides |= {key: loaded.origin[key] for key in ("mean", "std")}
        try:
            with seeds.forked(self.lab.device, self.lab.seed, "student"):
                return reinitialised(module)
        except Exception as error:
            raise EpsballError(f"The model's weights cannot all be reset. {advice}") from error


def reinitialised(model: nn.Module) -> nn.Module:
    """A copy that keeps nothing that was learnt. It raises where a layer cannot reset itself."""
    blank = copy.deepcopy(model).cpu().float().requires_grad_()

    def learnt() -> list[Tensor]:
        # Converted models keep some weights as buffers. A normalisation has one axis at most.
        buffers = [b for b in blank.buffers() if b.is_floating_point() and b.squeeze().ndim > 1]
        return [*blank.parameters(), *buffers]

    with torch.no_grad():
        for tensor in learnt():
            tensor.fill_(torch.nan)
        for module in blank.modules():
            for name in ("reset_parameters", "_reset_parameters"):
                getattr(module, name, lambda: None)()
    if not list(blank.parameters()) or any(tensor.isnan().any() for tensor in learnt()):
        raise ValueError("no layer resets some of its weights")
    return blank
