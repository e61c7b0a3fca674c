"""One shard of examples, as a suite sees it."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Self

from torch import Tensor

from epsball import seeds
from epsball.errors import EpsballError, PluginError, brief
from epsball.evaluation.progress import Tracker
from epsball.evaluation.referee import Referee
from epsball.evaluation.search import Search
from epsball.loading.methods import check_fit
from epsball.methods import Attack
from epsball.options import label
from epsball.records.run import Stage
from epsball.target.counted import Target
from epsball.target.engines import Engines
from epsball.target.meter import out_of_memory
from epsball.target.subject import Subject
from epsball.threat.ball import Threat


class Ledger:
    """Each stage's breaks, passes and seconds, in order of first use."""

    def __init__(self, subject: Subject) -> None:
        self.stages: dict[str, Stage] = {}
        self._subject = subject
        self._mark = 0, 0, 0, time.perf_counter()

    @property
    def passes(self) -> int:
        """The passes booked so far."""
        return self._mark[0] + self._mark[1]

    def book(self, name: str, breaks: int = 0) -> None:
        """Charges everything since the last entry to `name`."""
        meter = self._subject.meter
        now = meter.forward, meter.backward, meter.refereed, time.perf_counter()
        stage = self.stages.setdefault(name, Stage(name=name))
        stage.breaks += breaks
        stage.forward += now[0] - self._mark[0]
        stage.backward += now[1] - self._mark[1]
        stage.referee += now[2] - self._mark[2]
        stage.seconds += now[3] - self._mark[3]
        self._mark = now

    def close(self) -> list[Stage]:
        """Hands over the stages so far, which hold every pass, and starts afresh."""
        if self._subject.meter.passes > self.passes:
            self.book("clean")
        stages, self.stages = list(self.stages.values()), {}
        return stages


@dataclass
class Shard:
    """Examples that are attacked together. A suite may adapt within a shard, and no further."""

    _referee: Referee
    _model: Target
    _ledger: Ledger
    _tracker: Tracker
    _seed: tuple[int, int]
    checkable: Target | None = None
    """Behind declared stand-ins: the model without those steps, whose gradient should be exact."""
    _leads: Tensor | None = None
    _scoring: bool = True
    """False where a break is not final: it ignores the detector, or smaller budgets follow."""

    def __post_init__(self) -> None:
        self._uses: Counter[str] = Counter()
        self._unbooked = self.open

    @classmethod
    def alone(cls, referee: Referee, seed: tuple[int, int]) -> Self:
        """A shard outside any run."""
        subject, x = referee.subject, referee.x
        model = Target(subject, Engines(subject, x))
        return cls(referee, model, Ledger(subject), Tracker(None, len(x), None), seed)

    @property
    def threat(self) -> Threat:
        return self._referee.threat

    @property
    def goal(self) -> str:
        """The goal's name, such as `untargeted`."""
        return self._referee.goal.name

    @property
    def open(self) -> int:
        """How many examples are still unbroken."""
        return int(self._referee.open.sum())

    def attack(
        self,
        attack: Attack,
        name: str | None = None,
        *,
        only: Search | None = None,
        shrinking: bool = False,
    ) -> None:
        """Runs `attack` as a stage on the open examples, or on those of the search `only`."""
        name = name or label(attack)
        self._uses[name] += 1
        if self._uses[name] > 1:
            name = f"{name} #{self._uses[name]}"
        check_fit(name, attack, self.threat.norm, self.goal)
        with self.stage(name):
            search = self.search(name)
            index = (search if only is None else only.remaining())._index
            replace(search, _index=index, _alone=shrinking).run(attack)

    def search(self, name: str) -> Search:
        """A search over the open examples, for a suite that drives the attack itself."""
        index = self._referee.open.nonzero()[:, 0]
        generator = seeds.generator(index.device, *self._seed, name)
        return Search(self._model, generator, self._referee, index)

    def leads(self, search: Search) -> Tensor:
        """With a detector: each row's misclassified input, or its clean one if none is known."""
        return (self._referee.x if self._leads is None else self._leads)[search._index]

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        """Books the work inside under `name`, and names it if it fails."""
        self._tracker.enter(name)
        with blamed_on(name), seeds.forked(self._referee.x.device, *self._seed, name):
            yield
            self._model.settle()
        self.book(name)

    @contextmanager
    def driven_by(self, name: str) -> Iterator[None]:
        """For a suite: names it if it fails, and books what it does outside any stage."""
        with blamed_on(name):
            yield
        if self._referee.subject.meter.passes > self._ledger.passes:
            self.book(name)

    def book(self, name: str) -> None:
        still_open = self.open
        self._ledger.book(name, (self._unbooked - still_open) * self._scoring)
        self._unbooked = still_open

    def credit(self, name: str, certified: int) -> None:
        self._ledger.stages[name].certified += certified

    def advance(self, share: float) -> None:
        self._tracker.advance(share)


@contextmanager
def blamed_on(name: str) -> Iterator[None]:
    """Turns any failure into an error that names the plugin, and stops the run."""
    try:
        yield
    except PluginError:
        raise
    except (Exception, SystemExit) as error:
        reason = str(error).rstrip(".") if isinstance(error, EpsballError) else brief(error)
        hint = " Try a smaller batch size." if out_of_memory(error) else ""
        raise PluginError(f"'{name}' stopped the run: {reason}.{hint}") from error
