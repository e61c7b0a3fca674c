"""The leaderboard's tracks, and the terms on which an entry ranks."""

from dataclasses import dataclass

from epsball.errors import EpsballError, unknown
from epsball.records.entry import Entry
from epsball.records.run import DataRecord, ThreatRecord


@dataclass(frozen=True)
class Track:
    """A whole test set under one threat."""

    name: str
    title: str
    dataset: str
    n: int
    data_digest: str
    norm: str
    eps: float

    def has_threat(self, threat: ThreatRecord) -> bool:
        return (threat.norm, threat.eps) == (self.norm, self.eps)


TRACKS = (
    Track(
        name="mnist-linf",
        title="MNIST, Linf 0.3",
        dataset="mnist",
        n=10_000,
        data_digest="15aee8a5d6da3901e730d66c5d09b719f0d9fe2bfb1495637b39f71bb9f9e6a1",
        norm="Linf",
        eps=0.3,
    ),
    Track(
        name="cifar10-linf",
        title="CIFAR-10, Linf 8/255",
        dataset="cifar10",
        n=10_000,
        data_digest="090da636c8ff5d4c0d04f09e3b37dca46f875e5995f28b921caa447043580fc8",
        norm="Linf",
        eps=8 / 255,
    ),
)

FULL_STRENGTH: dict[str, dict[str, float]] = {
    "standard": {"effort": 1},
    "autoattack": {},
    "autoattack-rand": {},
}
"""The suites that rank, with the least value of each option. An unlisted option never ranks."""
MADE_FOR = {"autoattack": "deterministic", "autoattack-rand": "random"}
"""The suites that are at full strength on only one kind of model."""


def track_for(data: DataRecord, threat: ThreatRecord) -> Track:
    for track in TRACKS:
        same_data = data.digest == track.data_digest or data.name == track.dataset
        if same_data and track.has_threat(threat):
            return track
    raise EpsballError(
        f"No track is for {data.name or 'your own data'} at {threat.norm} {threat.eps:g}. "
        f"The tracks are: {'; '.join(track.title for track in TRACKS)}."
    )


def track_of(entry: Entry) -> Track:
    """The entry's track. Refuses an entry that is not on that track's data and threat."""
    tracks = {track.name: track for track in TRACKS}
    if (track := tracks.get(entry.track)) is None:
        raise unknown("track", entry.track, tracks)
    if not track.has_threat(entry.threat):
        raise EpsballError(f"The threat is not that of the track {track.title}.")
    if entry.n >= track.n and (entry.n, entry.data_digest) != (track.n, track.data_digest):
        raise EpsballError(f"The data is not the test set of the track {track.title}.")
    return track


def shortfall(entry: Entry) -> str | None:
    """Why the entry is provisional, or None if it ranks."""
    track, suite = track_of(entry), entry.suite
    if entry.n < track.n:
        return f"only {entry.n:,} of {track.n:,} examples"
    if suite is None:
        return "plain attacks in place of a suite"
    if suite.name not in FULL_STRENGTH:
        return "not a built-in suite"
    kind = "random" if entry.random else "deterministic"
    if MADE_FOR.get(suite.name, kind) != kind:
        return f"a suite for {MADE_FOR[suite.name]} models, on a {kind} one"
    least = FULL_STRENGTH[suite.name]
    for option in sorted(suite.options.keys() | least.keys()):
        value = suite.options.get(option)
        if option not in least or not isinstance(value, int | float) or value < least[option]:
            return f"the suite's {option} is not at full strength"
    return None
