"""Tries a plugin on fixed and drawn cases, and reports the smallest one that breaks a rule."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import torch
from hypothesis import HealthCheck, given, settings
from torch import Tensor

from epsball.errors import EpsballError, PluginError
from epsball.testing.strategies import Case, cases
from epsball.threat.props import build_threat, measure_of

MOST_SHRINKS = 60
SMALL_IMAGES = (1, 1, 1), (1, 1, 2), (1, 2, 2), (1, 2, 3), (1, 4, 4)
SHOWN_VALUES = 24


class RuleBroken(AssertionError):
    """A plugin failed a check. It holds the `rule`, and the smallest `case` that breaks it."""

    def __init__(self, rule: str, case: Case, repeat: str) -> None:
        self.rule, self.case = rule, case
        x = case.build()[1]
        values = ", ".join(f"{value:.7g}" for value in x.flatten()[:SHOWN_VALUES].tolist())
        more = ", ..." if x.numel() > SHOWN_VALUES else ""
        super().__init__(
            f"{rule} The case: {case}\n"
            f"Its images, of shape {tuple(x.shape)}: [{values}{more}]\n"
            "To repeat it:\n"
            "  import torch; from epsball.testing import *\n"
            f"  {repeat}, case={case})"
        )


@dataclass(frozen=True)
class Trial:
    """One check of one plugin. `outcome` raises `PluginError` where a rule is broken."""

    check: str
    """The public function that runs this trial."""
    plugin: object
    name: str
    outcome: Callable[[Case], Sequence[Tensor]]
    fit: Callable[[Case], Case] = lambda case: case
    """Pins whatever this plugin cannot take in variety."""

    def run(self, chosen: Sequence[Case]) -> None:
        """Runs each case twice. The plugin must neither fail nor vary."""
        for case in dict.fromkeys(map(self.fit, chosen)):
            if error := self._failure(case):
                if len(chosen) > 1:
                    case, error = self._shrunk(case, error)
                named = isinstance(self.plugin, str)
                plugin = repr(self.plugin) if named else getattr(self.plugin, "__name__", "plugin")
                raise RuleBroken(str(error), case, f"{self.check}({plugin}") from error

    def _failure(self, case: Case) -> PluginError | None:
        try:
            first, second = (self.outcome(case) for _ in range(2))
        except PluginError as error:
            return error
        if len(first) != len(second) or not all(map(torch.equal, first, second)):
            return PluginError(f"'{self.name}' does not repeat under a seed.")
        return None

    def _shrunk(self, case: Case, error: PluginError) -> tuple[Case, PluginError]:
        """Hypothesis shrinks only what it drew, and most faults show on a fixed case first."""
        tried = {case}
        while len(tried) < MOST_SHRINKS:
            simpler = next((c for c in map(self.fit, _simpler(case)) if c not in tried), None)
            if simpler is None:
                break
            tried.add(simpler)
            if (again := self._failure(simpler)) and _gist(again) == _gist(error):
                case, error = simpler, again
        return case, error


def cases_for(
    name: str,
    declared: Sequence[str],
    norms: Sequence[str] | None,
    examples: int,
    fixed: Callable[[str], list[Case]],
) -> list[Case]:
    """The fixed cases in each chosen norm, then `examples` that Hypothesis draws."""
    chosen = list(map(measure_of, [norms] if isinstance(norms, str) else norms or declared))
    if unsupported := set(chosen) - set(declared):
        raise EpsballError(f"'{name}' does not work in {', '.join(sorted(unsupported))}.")
    found = [case for norm in chosen for case in fixed(norm)]

    def keep(case: Case) -> None:
        found.append(case)

    if examples > 0:
        settings(
            max_examples=examples,
            derandomize=True,
            database=None,
            deadline=None,
            suppress_health_check=list(HealthCheck),
        )(given(cases(chosen))(keep))()
    return found


def _simpler(case: Case) -> Iterator[Case]:
    """Cases that are each simpler in one respect, the largest gains first."""
    n, *image = case.shape
    for smaller in SMALL_IMAGES:
        if torch.Size(smaller).numel() < torch.Size(image).numel():
            yield replace(case, shape=(n, *smaller))
    for fewer in range(1, min(n, 3)):
        yield replace(case, shape=(fewer, *case.shape[1:]))
    yield replace(case, model="linear")
    yield replace(case, dtype=torch.float32)
    yield replace(case, images="grey")
    yield replace(case, seed=0)
    yield from (replace(case, classes=classes) for classes in range(2, min(case.classes, 5)))
    if case.threat.eps != (rounded := float(f"{case.threat.eps:.1g}")):
        yield replace(case, threat=build_threat(case.threat.spec, rounded))


def _gist(error: PluginError) -> str:
    """The rule without its figures."""
    return re.sub(r"-?\d[\d.e+-]*", "", str(error))
