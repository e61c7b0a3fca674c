"""Robust and non-robust features (Ilyas et al. 2019): what attacks change is real signal."""

from __future__ import annotations

import io
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Annotated, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from epsball import seeds
from epsball.options import Count
from epsball.records.plots import COLUMN, drawing
from epsball.records.written import check_free, write_files
from epsball.reporting.tables import PERCENT, Cell, Column, Table
from epsball.studies.theories.curves import column, whiskers
from epsball.studies.theories.lab import LISTED, Finding, Lab, Pace
from epsball.studies.theories.sets import Teacher
from epsball.studies.theories.students import SCORES, School, Trains
from epsball.threat.ball import Threat
from epsball.threat.norms import L2

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Kind = Literal["random", "shifted", "robust"]
Shown = dict[str, tuple[Tensor, Tensor]]
MEANINGS = {
    "random": "each image is attacked towards a random class, and labelled as that",
    "shifted": "each image is attacked towards the next class, and labelled as that",
    "robust": "another image is changed until it has each image's penultimate features",
}
CONVINCED = 0.8
"""The share of a set's labels that the teacher should give, for the set to say much."""
SHOWN, LONGEST_NAME = 6, 10


@dataclass(frozen=True)
class Features(Trains):
    """Builds data sets from the model's features, trains on each, and tests on real data."""

    stem = "features"

    sets: Annotated[tuple[Kind, ...], LISTED, Field(min_length=1)] = ("random", "shifted")
    """The non-robust two want an undefended model, and `robust` a robust one."""
    controls: bool = True
    """Whether students also learn from the unchanged images, under each set's labels."""
    steps: Count = 10
    matching_steps: Count = 100
    defense: str = "epsball/standard"

    def run(self, lab: Lab, pace: Pace) -> list[Finding]:
        classes, threat = lab.subject.classes, lab.threat(preferred=L2)
        school = School(self, lab, threat, [self.defense])
        x, y, kinds = school.x, school.y, list(dict.fromkeys(self.sets))
        if school.folder:
            check_free(school.folder, [f"{kind}.npz" for kind in kinds], "features.json")
        teacher = Teacher(lab, x[:2], school.mixed_precision)
        if "robust" in kinds:
            teacher.last_layer()
        drawn = torch.empty_like(y).random_(classes, generator=seeds.generator(y.device, lab.seed))
        labels = {"random": drawn, "shifted": (y + 1) % classes, "robust": y}
        rows: list[list[Cell]] = []
        shown: Shown = {"real": (x[:SHOWN].clone(), y[:SHOWN])}
        notes = [f"{kind.title()}: {MEANINGS[kind]}." for kind in kinds]
        for kind, part in zip(kinds, pace.parts(kinds), strict=True):
            *control, building, learning = part.parts(["control"] * self.controls + ["set"] * 2)
            new = labels[kind]
            for learner in control:
                scores = school.score(f"{kind}-control", x, new, learner)
                rows.append([f"{kind}-control", teacher.agreement(x, new), *scores])
            images = self._built(kind, teacher, x, new, threat, building)
            if school.folder:
                write_files(school.folder, {f"{kind}.npz": _archive(images, new)})
            agreement = teacher.agreement(images, new)
            if kind != "robust" and agreement < CONVINCED:
                notes.append(f"Only {agreement:.0%} of {kind} reached its label. Raise eps.")
            rows.append([kind, agreement, *school.score(kind, images, new, learning)])
            shown[kind] = images[:SHOWN].clone(), new[:SHOWN]
        notes += ["A control has its set's labels on the unchanged images."] * self.controls
        legend = f"Teacher is the share of labels that it gives too. Chance is {1 / classes:.1%}."
        table = Table(
            "features",
            f"Students of data sets built from {lab.model.loaded.origin['name']}, {threat}",
            [Column("set", "Trained on"), Column("agreement", "Teacher", PERCENT), *SCORES],
            rows,
            [
                *notes,
                legend,
                *school.notes,
                *teacher.flags(),
            ],
        )
        plots = {"features": partial(_draw_scores, table, threat, classes)}
        if x.ndim == 4 and x.shape[1] in (1, 3):
            names = lab.data.dataset.class_names() if lab.data.dataset else None
            plots["features_examples"] = partial(_draw_examples, shown, names)
        return [Finding(table, plots)]

    def _built(
        self, kind: str, teacher: Teacher, x: Tensor, labels: Tensor, threat: Threat, pace: Pace
    ) -> Tensor:
        if kind == "robust":  # The order is random, so a neighbour says nothing of the label.
            return teacher.matched(x, x.roll(1, 0), self.matching_steps, pace)
        return teacher.attacked(x, labels, threat, self.steps, pace)


def _archive(images: Tensor, labels: Tensor) -> bytes:
    """In float32, since a perturbation may be only a few steps of an 8-bit pixel."""
    np.savez(content := io.BytesIO(), images=images.cpu().numpy(), labels=labels.cpu().numpy())
    return content.getvalue()


def _draw_scores(table: Table, threat: Threat, classes: int) -> Figure:
    rows = table.records()
    places = np.arange(len(rows))
    with drawing(COLUMN, 1.3 + 0.36 * len(rows)) as figure:
        axes = figure.subplots()
        bars = ("clean", "Clean", -0.2, ""), ("robust", f"Robust at {threat}", 0.2, "////")
        for kind, label, offset, hatch in bars:
            key = f"{kind}_accuracy"
            lengths, errors = column(rows, key, 100), whiskers(rows, key)
            drawn = axes.barh(places + offset, lengths, 0.4, xerr=errors, hatch=hatch, label=label)
            axes.bar_label(drawn, fmt="%.1f", padding=2, bbox={"color": "white", "pad": 0})
        axes.axvline(100 / classes, color="grey", linestyle=":", zorder=0, label="Chance")
        axes.set_yticks(places, [str(row["set"]) for row in rows])
        axes.set(xlabel="Accuracy on real test data (%)", ylabel="Trained on", xlim=(0, 112))
        axes.invert_yaxis()
        figure.legend(loc="outside upper center", ncols=3, frameon=False, columnspacing=1)
    return figure


def _draw_examples(shown: Shown, names: Sequence[str] | None) -> Figure:
    count = len(shown["real"][0])
    with drawing(COLUMN, 0.1 + 0.72 * len(shown)) as figure:
        grid = figure.subplots(len(shown), count, squeeze=False)
        for row, (name, (images, labels)) in zip(grid, shown.items(), strict=True):
            row[0].set_ylabel(name)
            for axes, image, label in zip(row, images.cpu(), labels.tolist(), strict=True):
                pixels = image.expand(3, -1, -1).permute(1, 2, 0).numpy()
                axes.imshow(pixels, interpolation="nearest")
                axes.set(xticks=[], yticks=[])
                title = names[label][:LONGEST_NAME] if names else f"label {label}"
                axes.set_title(title, fontsize="small", pad=2)
    return figure
