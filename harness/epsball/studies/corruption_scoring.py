"""Models that are shown the same images, and whether each gets them right."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from epsball import seeds
from epsball.errors import EpsballError, brief
from epsball.evaluation.defenses import Defenses
from epsball.evaluation.referee import NON_FINITE
from epsball.evaluation.setting import Setting, opened
from epsball.goals import Untargeted
from epsball.records.corruptions import CLEAN, Cell, Marks
from epsball.records.run import ModelRecord
from epsball.studies.corruption_files import Published
from epsball.studies.corruption_sources import Generated
from epsball.studies.several import Named
from epsball.target.subject import Subject


@dataclass(frozen=True)
class Panel:
    """Open models with the same examples."""

    settings: list[Setting]
    subjects: list[Subject]

    @property
    def models(self) -> list[ModelRecord]:
        return list(map(Setting.describe, self.settings, self.subjects))

    def marks(self, x: Tensor, y: Tensor, *parts: object) -> Marks:
        """As (models, examples). A random model gets one fresh draw, which `parts` fix."""
        device, rows = self.settings[0].device, []
        x, goal = x.to(device), Untargeted(y.to(device))
        for setting, subject in zip(self.settings, self.subjects, strict=True):
            try:
                with seeds.forked(device, setting.seed, "corrupted", *parts):
                    scores = subject.scores(x)
            except EpsballError:
                raise
            except Exception as error:
                raise EpsballError(f"The model failed on some images: {brief(error)}") from error
            if not scores.isfinite().all():
                subject.findings.flag(*NON_FINITE)
            rows.append(goal.correct(scores).cpu().numpy())
        return np.stack(rows)

    def cells(
        self, source: Generated | Published, cells: Sequence[Cell], start: int
    ) -> Iterator[Marks]:
        """The marks in each cell, for the shard whose first example is at `start`."""
        setting = self.settings[0]
        x, y = setting.examples.take(start, start + setting.shard_size)
        x = x.to(setting.device)
        for cell in cells:
            shown = x if cell == CLEAN else source.images(cell, start, x, y, setting.seed)
            yield self.marks(shown, y, start, *cell)


@contextmanager
def convened(models: Sequence[Named], data: object, defenses: Defenses) -> Iterator[Panel]:
    with ExitStack() as stack:
        settings = [stack.enter_context(opened(m.model, data, **m.keywords)) for m in models]
        for model, setting in zip(models[1:], settings[1:], strict=True):
            if setting.data != settings[0].data:
                raise EpsballError(
                    f"{models[0].name} and {model.name} are given different images. Name one "
                    "data set (--dataset), or run them apart."
                )
        yield Panel(settings, [setting.study(defenses) for setting in settings])
