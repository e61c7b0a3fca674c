"""The board's front page."""

from collections.abc import Sequence

from epsball.board.folder import Row, trials_of
from epsball.board.markup import file_link, link, page, percent, table, text
from epsball.board.standings import Standings, attack_ranks
from epsball.intervals import interval
from epsball.records.challenge import Trials
from epsball.records.entry import Entry, Source
from epsball.records.tracks import Quote, Track
from epsball.reporting.text import duration

INTRODUCTION = """\
# Leaderboard

Every row is a run that anyone with its weights can check with one command, and that anyone with a
better attack can lower. A row's name leads to those commands. The figures are also in
[JSON](leaderboard.json) and [CSV](leaderboard.csv). To add a row,
see epsball's CONTRIBUTING.md."""
LEGEND = """\
## Reading the tables

| Column | Meaning |
|---|---|
| Standard | Accuracy under the track's suite. It is an upper bound on the robust accuracy |
| Best known | The same, less every break that a challenge has shown since. Rows rank by it |
| Interval | The 95% interval of the figure that ranks, for images drawn like the test set |
| Certified | A proven lower bound. It is blank where no certifier was run |
| Flags | Findings that bear on the figure, which a row's page explains; and extra training data |
| Open | On a row's page, an example that is neither broken nor certified. It counts as robust |
| Passes | Images forward or backward through the model |
| Time | By the clock, on the submitter's machine and under its load. Compare passes |"""
CORRUPTIONS = {
    "generated": "**Generated corruptions**, which epsball made from the test images. They are "
    "not the published files, and the figures cannot be compared with any on those.",
    "published": "The published files of corrupted images.",
}
NUMBERS = "Rank", "Clean", "Standard", "Robust", "Best known", "Corrupted", "Certified"
COSTS = "Passes", "Time"


def front_page(tracks: Sequence[Standings]) -> str:
    contents = [
        {
            "Track": f"[{text(one.track.title)}](#{one.track.name})",
            "Ranked": str(len(one.ranked)),
            "Kept apart": str(len(one.apart)),
        }
        for one in tracks
    ]
    sections = [part for one in tracks for part in _section(one)]
    return page([INTRODUCTION, table(contents, ["Ranked", "Kept apart"]), *sections, LEGEND])


def page_of(place: str) -> str:
    return f"{place.removesuffix('.json')}.md"


def plot_of(track: Track) -> str:
    return f"plots/{track.name}.png"


def accuracies(row: Row) -> dict[str, str]:
    entry, (low, high) = row.entry, interval(row.best_known, row.entry.n)
    clean, span = percent(entry.clean_accuracy), f"{100 * low:.1f}&#8209;{high:.1%}"
    ranking = percent(row.best_known) if row.apart else f"**{percent(row.best_known)}**"
    if not isinstance(entry, Entry):
        return {"Clean": clean, "Corrupted": ranking, "Interval": span}
    return {
        "Clean": clean,
        "Robust" if row.apart else "Standard": percent(entry.robust_accuracy),
        "Best known": ranking,
        "Interval": span,
        "Certified": percent(entry.certified_accuracy),
    }


def weights(model: Source | None, root: str = "") -> str:
    """Where the weights are, in a word or two."""
    model = model or Source()
    if model.file and model.kept:
        return file_link("here", model.file, root)
    if model.link:
        return link("linked", model.link)
    if model.recipe:
        return file_link("recipe only", model.recipe, root)
    return "built in" if model.spec and not model.file else "not given"


def credit(name: str | None, address: str | None) -> str:
    return link(name or "link", address) if address else text(name)


def _section(one: Standings) -> list[str]:
    track = one.track
    parts = [f'<a id="{track.name}"></a>', f"## {text(track.title)}", _terms(track)]
    if one.ranked:
        rows = [{"Rank": str(rank)} | _row(row) for rank, row in one.ranked]
        plot = f"![Clean against robust accuracy]({plot_of(track)})"
        parts += [table(rows, NUMBERS + COSTS), plot]
    else:
        parts.append(f"**This track has no {'ranked ' * bool(one.apart)}entries.**")
    if one.apart:
        rows = [_row(row) | {"Why": text(row.apart)} for row in one.apart]
        parts += ["### Provisional, not ranked", table(rows, NUMBERS + COSTS)]
    if one.trials and one.trials.trials:
        parts += _attacks(one, one.trials)
    if one.quotes:
        parts += [
            "### Quoted, not ranked",
            "Other people measured these, with other attacks. They have not been checked here.",
            table([_quoted(quote) for quote in one.quotes], ["Quoted clean", "Quoted robust"]),
        ]
    return parts


def _terms(track: Track) -> str:
    examples = f"{track.n:,} examples of {text(track.dataset)}"
    if track.corruptions:
        mean = "Corrupted is the mean accuracy over 15 kinds at 5 severities"
        return f"{CORRUPTIONS[track.corruptions]} {mean}, on {examples}."
    return f"{examples}, under the suite {text(str(track.suite))}."


def _row(row: Row) -> dict[str, str]:
    entry = row.entry
    cost = entry.cost if isinstance(entry, Entry) else None
    flags = ["extra data"] * bool(entry.extra_data) + [f.partition(":")[0] for f in entry.flags]
    return {
        "Model": file_link(entry.name, page_of(row.place)),
        "Method": text(entry.method),
        **accuracies(row),
        "Flags": text(", ".join(flags)),
        "Passes": f"{cost.passes:,}" if cost else "",
        "Time": duration(cost.seconds).replace(" ", "&nbsp;") if cost else "",
        "Device": text(entry.environment.device),
        "Weights": weights(entry.model),
        "Credit": credit(entry.credit, entry.link),
    }


def _quoted(quote: Quote) -> dict[str, str]:
    return {
        "Paper": link(quote.name, quote.link),
        "Architecture": text(quote.architecture),
        "Quoted clean": percent(quote.clean_accuracy),
        "Quoted robust": percent(quote.robust_accuracy),
        "Quoted from": text(quote.source),
    }


def _attacks(one: Standings, trials: Trials) -> list[str]:
    names = {row.place: file_link(row.entry.name, page_of(row.place)) for _, row in one.rows}
    models = ", ".join(names.get(place, text(place)) for place in trials.models)
    rows = [
        {
            "By breaks": str(rank.by_breaks),
            "By cost": str(rank.by_cost),
            "Attack": text(rank.attack),
            "Access": text(rank.access),
            "Breaks": f"{rank.breaks:,}",
            "Of all found": f"{rank.share:.0%}",
            "Passes": f"{rank.passes:,}",
            "Passes a break": f"{rank.passes_a_break:,.0f}" if rank.passes_a_break else "",
            "Time": duration(rank.seconds),
            "Device": text(rank.device),
        }
        for rank in attack_ranks(trials)
    ]
    return [
        "### Attacks",
        f"Each ran once on only the first {trials.n:,} examples, against {models}. A difference "
        "of a few breaks may be chance. Cost is passes a break, which flatters an attack that "
        f"finds only the easy ones. {file_link('The verdicts', trials_of(one.track))} are stored.",
        table(rows, rows[0].keys() - {"Attack", "Access", "Device"}),
    ]
