"""Boundary tilting (Tanay and Griffin 2016): a boundary that leans runs close to the data."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Annotated

import torch
from pydantic import Field
from torch import Tensor

from epsball import seeds
from epsball.options import Count, Positive
from epsball.records.plots import COLUMN, drawing
from epsball.reporting.tables import PERCENT, SHORT, Cell, Column, Table
from epsball.studies.theories.curves import lines
from epsball.studies.theories.lab import LISTED, Finding, Inapplicable, Lab, Pace, Theory
from epsball.target.counted import Target
from epsball.target.engines import Engines

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Label = Annotated[int, Field(ge=0)]
Pair = list[Tensor]
"""The images of the first class, and those of the second."""
FEWEST = 2
"""Of each class, to fit on and to test on."""
SLICE = 250
TOY_VALUES, TOY_EXAMPLES = 64, 5000
COLUMNS = (
    Column("classifier", "Classifier"),
    Column("weight_decay", "Weight decay", "{:g}".format),
    Column("angle", "Angle", "{:.1f}°".format),
    Column("low_variance_energy", "Low-variance energy", PERCENT),
    Column("distance", "Distance", SHORT),
    Column("accuracy", "Accuracy", PERCENT),
)


@dataclass(frozen=True)
class Tilting(Theory):
    """Fits a line between two classes at each weight decay, and measures how far it leans."""

    stem = "tilting"

    classes: Annotated[tuple[Label, Label], LISTED] | None = None
    """By default the two commonest."""
    decays: Annotated[tuple[Positive, ...], LISTED, Field(min_length=1)] = tuple(
        10.0**power for power in range(-6, 3)
    )
    leading: Annotated[Positive, Field(lt=1)] = 0.95
    """The share of the variance that the leading components hold. The rest are the low ones."""
    examples: Count = 50_000
    """The most that are read of `train_data`, of all classes."""

    def run(self, lab: Lab, pace: Pace) -> list[Finding]:
        pace(0)
        classes = self._classes(lab) if lab.examples else (0, 1)
        fitted, held = self._images(lab, classes) if lab.examples else _toy(lab.seed)
        shape, tested = _Shape(fitted, self.leading), [_flat(images) for images in held]
        rows: list[list[Cell]] = []
        for decay in sorted(set(self.decays)):
            normal = shape.ridge(decay)
            distance = float(normal @ shape.gap / normal.norm()) / 2
            accuracy = _accuracy([(images - shape.middle) @ normal for images in tested])
            rows.append(["least squares", decay, *shape.tilt(normal[None]), distance, accuracy])
        if lab.setting:
            normals, scores = _normals(lab, held, classes)
            name = lab.model.loaded.origin["name"]
            rows.append([name, None, *shape.tilt(normals), None, _accuracy(scores)])
        between = "classes {} and {}".format(*classes) if lab.examples else "two Gaussians"
        notes = [
            "The angle is between the boundary's normal and the line that joins the class means. "
            f"Each mean lies {float(shape.gap.norm()) / 2:.3g} cos(angle) from the boundary in L2, "
            "which is the distance.",
            f"The energy is the normal's share outside the leading {shape.leading:,} of "
            f"{len(shape.gap):,} principal components, which hold {self.leading:.0%} of the "
            f"variance. Fitted on {sum(map(len, fitted)):,} examples; accuracy is between the two "
            f"classes, on {sum(map(len, held)):,} others.",
            *["The model's figures are means over its gradients at those."] * bool(lab.setting),
        ]
        table = Table("tilting", f"Boundary tilting between {between}", COLUMNS, rows, notes)
        return [Finding(table, {"tilting": partial(_draw, table)})]

    def _classes(self, lab: Lab) -> tuple[int, int]:
        if self.classes is None:
            labels = torch.cat([y for _, y in lab.data.shards(SLICE)])
            ranked = labels.bincount(minlength=2).argsort(descending=True, stable=True)
            first, second = sorted(ranked[:2].tolist())
            return first, second
        if self.classes[0] == self.classes[1]:
            raise Inapplicable(f"It needs two classes, but both are {self.classes[0]}.")
        return self.classes

    def _images(self, lab: Lab, classes: tuple[int, int]) -> tuple[Pair, Pair]:
        """Those to fit on and those to test on. Without `train_data`, each is half of the data."""
        shards = [[x[y == label] for label in classes] for x, y in lab.data.shards(SLICE)]
        held = [torch.cat(parts) for parts in zip(*shards, strict=True)]
        if lab.train_data is None:
            fitted, held = [x[::2] for x in held], [x[1::2] for x in held]
        else:
            x, y = lab.training(self.examples)
            fitted = [x[y == label] for label in classes]
        for label, *parts in zip(classes, fitted, held, strict=True):
            if min(map(len, parts)) < FEWEST:
                raise Inapplicable(
                    f"It has {len(parts[0])} examples of class {label} to fit on and "
                    f"{len(parts[1])} to test on, and needs {FEWEST} for each. Use more (-n), or "
                    "other classes."
                )
        return fitted, held


class _Shape:
    """The means and the principal components of two classes, which are given equal weight."""

    def __init__(self, pair: Pair, share: float) -> None:
        first, second = flat = [_flat(images) for images in pair]
        self.gap, self.middle = second.mean(0) - first.mean(0), (second.mean(0) + first.mean(0)) / 2
        if not self.gap.any():
            raise Inapplicable("The two classes have the same mean, so there is no angle.")
        centred = torch.cat([(x - self.middle) / math.sqrt(2 * len(x)) for x in flat])
        # The smaller Gram matrix has the same spectrum, and is far quicker than an SVD.
        wide = len(centred) < centred.shape[1]
        variances, vectors = torch.linalg.eigh(centred @ centred.T if wide else centred.T @ centred)
        real = variances > 1e-13 * variances[-1]
        self.variances, vectors = variances[real].flip(0), vectors[:, real].flip(1)
        self.components = centred.T @ vectors / self.variances.sqrt() if wide else vectors
        self.leading = int((self.variances.cumsum(0) < share * self.variances.sum()).sum()) + 1

    def ridge(self, decay: float) -> Tensor:
        """The w that minimises mean((w x + b - y)^2) + decay |w|^2, for labels y of -1 and 1."""
        normal: Tensor = self.components @ (self.gap @ self.components / (self.variances + decay))
        return normal / 2

    def tilt(self, normals: Tensor) -> tuple[float | None, float | None]:
        """The mean angle in degrees and low-variance energy, of the normals that are not zero."""
        lengths = normals.norm(dim=1, keepdim=True)
        if not len(units := (normals / lengths)[lengths[:, 0] > 0]):
            return None, None
        angles = (units @ self.gap / self.gap.norm()).clamp(-1, 1).acos().rad2deg()
        kept = (units @ self.components[:, : self.leading]).square().sum(1).clamp_max(1)
        return float(angles.mean()), 1 - float(kept.mean())


def _flat(images: Tensor) -> Tensor:
    return images.flatten(1).cpu().double()


def _accuracy(scores: Pair) -> float:
    """From each class's scores, which should be negative for the first."""
    return int((scores[0] < 0).sum() + (scores[1] > 0).sum()) / sum(map(len, scores))


def _normals(lab: Lab, held: Pair, classes: tuple[int, int]) -> tuple[Tensor, Pair]:
    """The gradient and the value of the model's second logit less its first, at each image."""
    x, (first, second) = torch.cat(held).to(lab.device), classes
    model = Target(lab.subject, Engines(lab.subject, x))
    rows = torch.arange(len(x), device=x.device)
    slope = model.slope(x, lambda logits, _: logits[:, second] - logits[:, first], rows)
    return _flat(slope.gradient), list(slope.loss.split([len(images) for images in held]))


def _toy(seed: int) -> tuple[Pair, Pair]:
    """The first value tells the classes apart. The others vary ever less, and say a little."""
    spread = torch.logspace(-1, -3, TOY_VALUES, device="cpu")
    offset = torch.full_like(spread, 0.1).index_fill(0, torch.tensor(0, device="cpu"), 3)
    generator = seeds.portable(seed, "tilting")
    noise = spread.new_empty(2, 2, TOY_EXAMPLES, TOY_VALUES).normal_(generator=generator)
    fitted, held = ([spread * (low - offset), spread * (high + offset)] for low, high in noise)
    return fitted, held


def _draw(table: Table) -> Figure:
    rows = [row for row in table.records() if row["weight_decay"]]
    model = next((row for row in table.records() if not row["weight_decay"]), None)
    with drawing(2 * COLUMN, 3.0) as figure:
        left, right = figure.subplots(1, 2)
        figure.suptitle(f"{table.title}, and {model['classifier']}" if model else table.title)
        lines(left, rows, "weight_decay", {"angle": "Least squares"})
        shares = {"low_variance_energy": "Low-variance energy", "accuracy": "Accuracy"}
        lines(right, rows, "weight_decay", shares, 100)
        panels = (left, "angle", 1, "Angle"), (right, "low_variance_energy", 100, "Energy")
        for axes, key, scale, what in panels:
            if model and isinstance(value := model[key], float):
                label = f"{what} of the model"
                axes.axhline(scale * value, color="black", linestyle="--", linewidth=1, label=label)
            axes.set(xscale="log", xlabel="Weight decay")
            axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.25), ncols=2, frameon=False)
        left.set(ylabel="Angle of the tilt (degrees)", yticks=range(0, 91, 15))
        right.set(ylabel="Share (%)", ylim=(-4, 104))
    return figure
