"""The terms on which an entry belongs to a track, and on which it ranks."""

from epsball.errors import EpsballError
from epsball.options import split, written
from epsball.records.corruption_entry import AnyEntry
from epsball.records.corruptions import Source
from epsball.records.entry import Entry
from epsball.records.run import DataRecord, ThreatRecord
from epsball.records.tracks import Track


def portable(dataset: str) -> str:
    """A data set's spec without the folder that it was read from."""
    name, options = split(dataset)
    return written(name, options | {"root": None})


def has_examples(track: Track, data: DataRecord) -> bool:
    """Whether `data` is the track's examples, or the first of them."""
    return data.digest == track.data_digest or bool(data.name and _names(track, data.name))


def has_threat(track: Track, threat: ThreatRecord | Source) -> bool:
    if isinstance(threat, ThreatRecord):
        return (threat.norm, threat.eps) == (track.norm, track.eps)
    return threat.kind == track.corruptions and threat.complete


def check_belongs(entry: AnyEntry, track: Track) -> None:
    """Refuses an entry that is not on the track's data and threat."""
    if not has_threat(track, entry.threat if isinstance(entry, Entry) else entry.source):
        raise EpsballError(f"The threat is not that of the track {track.title}.")
    if track.data_digest:
        right = entry.dataset is None and (
            entry.n < track.n or entry.data_digest == track.data_digest
        )
    else:
        spec = entry.dataset or track.dataset
        right = _names(track, spec) and "root" not in split(spec)[1]
    if entry.n > track.n or not right:
        raise EpsballError(f"The data is not the test set of the track {track.title}.")


def shortfall(entry: AnyEntry, track: Track) -> str | None:
    """How the run falls short of a whole one."""
    if entry.n < track.n:
        return f"only {entry.n:,} of {track.n:,} examples"
    if isinstance(entry, Entry):
        return weakened(entry, track)
    drawn = entry.seed and entry.source.kind == "generated"
    return "images generated from another seed than 0" if drawn else None


def weakened(entry: Entry, track: Track) -> str | None:
    """How its search is a cut-down one."""
    assert track.suite is not None
    if entry.suite is None:
        return "plain attacks in place of a suite"
    if entry.suite.name != track.suite.name:
        return None
    for option, least in track.suite.options.items():
        value = entry.suite.options.get(option)
        more = isinstance(value, int | float) and isinstance(least, int | float) and value > least
        if value != least and not more:
            return f"the suite's {option} is below the track's"
    return None


def outdated(entry: AnyEntry, track: Track) -> str | None:
    """How its methods are not the track's, as happens to every entry when a track moves on."""
    if not isinstance(entry, Entry):
        made = entry.source.corruptions if entry.source.kind == "generated" else []
        other = [c.name for c in made if c.version != track.versions.get(c.name, 1)]
        return f"another version of {other[0]} than the track's" if other else None
    if not (entry.suite and track.suite):
        return None
    own, wanted = (f"{suite.name} version {suite.version}" for suite in (entry.suite, track.suite))
    return None if own == wanted else f"run with {own}, and the track has {wanted}"


def _names(track: Track, spec: str) -> bool:
    if track.dataset.partition(":")[0] != spec.partition(":")[0]:
        return False
    return split(track.dataset)[1].items() <= split(spec)[1].items()
