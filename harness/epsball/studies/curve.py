"""`epsball.curve`: robust accuracy against eps."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from epsball.errors import EpsballError
from epsball.evaluation.evaluate import evaluate
from epsball.evaluation.progress import Progress, one_of
from epsball.evaluation.request import Request
from epsball.evaluation.result import Result
from epsball.intervals import interval
from epsball.options import check_keywords, fraction
from epsball.records.plots import COLOURS, COLUMN, MARKERS, drawing
from epsball.reporting.report import Out, Report, check_destination
from epsball.reporting.tables import PERCENT, Column, Table
from epsball.reporting.text import sentence, shortened
from epsball.studies.arguments import check_data, numbers, rehearsed
from epsball.studies.several import check_no_others, folder_name, several
from epsball.workers.assembling import Workers
from epsball.workers.launcher import leads

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class Point(NamedTuple):
    eps: float
    robust_accuracy: float
    low: float
    high: float
    certified_accuracy: float | None


@dataclass(frozen=True, repr=False)
class Curves(Report):
    """Each model's accuracy at each budget, from its clean accuracy at eps 0."""

    results: dict[str, Result]
    """By the model's name: its run at the largest budget, with each example's nearest break."""

    @property
    def points(self) -> dict[str, list[Point]]:
        """By the model's name: `eps`, `robust_accuracy`, `low`, `high`, `certified_accuracy`."""
        return {name: _points(result) for name, result in self.results.items()}

    def tables(self) -> list[Table]:
        first = next(iter(self.results.values()))
        columns = [
            Column("model", "Model"),
            Column("eps", f"{first.threat.norm} eps", fraction),
            Column("robust_accuracy", "Robust", PERCENT),
            Column("low", "95% from", PERCENT),
            Column("high", "to", PERCENT),
            Column("certified_accuracy", "Certified", PERCENT),
        ][: None if first.record.certifiers else -1]
        rows = [(name, *p)[: len(columns)] for name, points in self.points.items() for p in points]
        search = first.record.suite or " then ".join(a.name for a in first.record.attacks)
        notes = [
            sentence(f"{name}: {flag}") for name, r in self.results.items() for flag in r.flags
        ]
        title = f"Accuracy on {first.n:,} examples under {search}"
        return [Table("curve", title, columns, rows, notes)]

    def summary(self) -> dict[str, object]:
        costs = {name: result.cost.model_dump() for name, result in self.results.items()}
        return super().summary() | {"cost": costs}

    def figures(self) -> dict[str, Figure]:
        first, curves = next(iter(self.results.values())), self.points
        columns = 1 + (max(map(len, curves)) <= 20)
        with drawing(COLUMN, 2.5 + 0.16 * len(curves) / columns) as figure:
            axes = figure.subplots()
            for place, points in enumerate(curves.values()):
                _draw(axes, place, points)
            _label_budgets(axes, [p.eps for points in curves.values() for p in points])
            axes.set(xlabel=f"{first.threat.norm} eps", ylabel="Robust accuracy (%)", ylim=(0, 100))
            axes.grid()
            # Given in full, since matplotlib would drop a name that starts with an underscore.
            lines = {line.get_gid(): line for line in axes.lines if line.get_gid()}
            handles, labels = list(lines.values()), [shortened(name, 48) for name in curves]
            if any(p.certified_accuracy for points in curves.values() for p in points):
                handles += axes.plot([], [], "--", color="grey", linewidth=1)
                labels.append("certified")
            figure.legend(handles, labels, loc="outside lower center", ncols=columns, frameon=False)
        return {"curve": figure}


def curve(
    models: object,
    data: object = None,
    *,
    eps: Iterable[float | str] | float | str | None = None,
    out: Out = None,
    plot_format: str = "png",
    workers: Workers = None,
    progress: Callable[[Progress], None] | None = None,
    **settings: Any,
) -> Curves:
    """Measures robust accuracy at several budgets. A break at one holds at all larger ones.

    Args:
        models: One model as for `evaluate`, a list, or a dict from names to them.
        data: As for `evaluate`.
        eps: The budgets. By default ten around the data set's; or ten around one that is given.
        out: A folder for the table, the plot and each model's run. Runs there resume.
        plot_format: `png`, `svg` or `pdf`.
        workers: As for `evaluate`.
        progress: As for `evaluate`.
        settings: The other keywords of `evaluate`, but for `target` and `detector`. `certifier`
            adds the certified curve.
    """
    check_keywords(settings, curve, evaluate)
    check_data(data)
    if refused := sorted(key for key in ("target", "detector") if settings.get(key) is not None):
        raise EpsballError(f"A curve takes no {refused[0]}. Use evaluate at each eps.")
    named, results, budgets = several(models, **settings), {}, numbers(eps)
    check_destination(out, plot_format, ["curve"], ["curve"])
    if out is not None:
        check_no_others(Path(out), named)
    if named[1:] and len({(found.name, found.n) for _, found in rehearsed(named, data)}) > 1:
        raise EpsballError("The models belong to different data sets. Name one (--dataset).")
    for place, one in enumerate(named):
        folder = None if out is None else Path(out, folder_name(place, one.name))
        given = {"model": one.model, "data": data, "out": folder, "budgets": budgets}
        report = one_of(progress, place, len(named), one.name)
        results[one.name] = Request.of(one.keywords | given).fulfil(workers, report)
    return Curves(results).save(out if leads(workers) else None, plot_format)


def _points(result: Result) -> list[Point]:
    figures = [(p.eps, p.robust_accuracy, p.certified_accuracy) for p in result.record.curve]
    return [
        Point(eps, robust, *interval(robust, result.n), certified)
        for eps, robust, certified in [(0.0, result.clean_accuracy, None), *figures]
    ]


def _draw(axes: Axes, place: int, points: list[Point]) -> None:
    colour, marker = COLOURS[place % len(COLOURS)], MARKERS[place % len(MARKERS)]
    eps = [point.eps for point in points]
    robust, low, high = ([100 * point[i] for point in points] for i in (1, 2, 3))  # type: ignore[operator]
    style: dict[str, Any] = {"color": colour, "linewidth": 1.2, "clip_on": False}
    axes.plot(eps, robust, marker=marker, markersize=3, gid=f"curve-{place}", **style)
    axes.fill_between(eps, low, high, color=colour, alpha=0.2, linewidth=0)
    proven = [(p.eps, 100 * c) for p in points if (c := p.certified_accuracy) is not None]
    if any(share for _, share in proven):  # A line of zeros would only hide the axis.
        axes.plot(*zip(*proven, strict=True), "--", **style)


def _label_budgets(axes: Axes, budgets: list[float]) -> None:
    from matplotlib.ticker import MaxNLocator

    axes.set_xlim(0, top := max(budgets))
    if sum("/" in fraction(eps) for eps in budgets) > len(budgets) / 2:
        levels = MaxNLocator(5, integer=True).tick_values(0, 255 * top)
        ticks = [level / 255 for level in levels if level <= 255 * top + 1e-6]
        axes.set_xticks(ticks, [f"{255 * tick:g}/255" if tick else "0" for tick in ticks])
