"""The methods paragraph: what some runs did, in words and with citations."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from urllib.parse import quote

from epsball import options
from epsball.defending import blind
from epsball.errors import PluginError
from epsball.loading.citations import Citation, Library
from epsball.loading.methods import Wrapper
from epsball.records.run import MethodRecord, ModelRecord, RunRecord
from epsball.reporting import text
from epsball.threat.props import Prop, build_threat

Piece = str | list[Citation]
"""Words, or what to cite at that place."""
Paragraph = list[Piece]
DIGITS = 12
"""Of a digest."""
TARGETS = {
    "random": "a random wrong class",
    "least-likely": "the least likely class",
    "given": "a class given for each image",
}


def paragraphs(runs: Sequence[tuple[str, RunRecord]], library: Library) -> list[Paragraph]:
    """One for each set of runs that differ only in their model."""
    groups: dict[str, tuple[Paragraph, list[tuple[str, RunRecord]]]] = {}
    for name, record in runs:
        protocol = list(_Writer(record, library).protocol())
        groups.setdefault(repr(protocol), (protocol, []))[1].append((name, record))
    written = []
    for protocol, members in groups.values():
        models = [_Writer(record, library).model(name) for name, record in members]
        written.append(["We evaluated ", *_joined(models), *protocol, *_flags(members)])
    return written


def plain(paragraph: Paragraph) -> str:
    return _rendered(paragraph, text.printable, lambda cited: f" ({'; '.join(map(str, cited))})")


def markdown(paragraph: Paragraph) -> str:
    def link(citation: Citation) -> str:
        words = text.markdown(str(citation))
        return f"[{words}]({_address(citation)})" if citation.paper else words

    return _rendered(paragraph, text.markdown, lambda cited: f" ({'; '.join(map(link, cited))})")


def latex(paragraph: Paragraph) -> str:
    def cite(cited: list[Citation]) -> str:
        return f"~\\cite{{{','.join(citation.key for citation in cited)}}}"

    return _rendered(paragraph, text.latex, cite)


def cited_in(written: Sequence[Paragraph]) -> list[Citation]:
    """Each citation once, in the order of first use."""
    lists = (piece for paragraph in written for piece in paragraph if isinstance(piece, list))
    return list({citation.key: citation for cited in lists for citation in cited}.values())


def bibtex(citation: Citation) -> str:
    kind = "inproceedings" if citation.booktitle else "article" if citation.journal else "misc"
    words = {
        "author": " and ".join(citation.authors),
        "key": None if citation.authors else citation.title,
        "booktitle": citation.booktitle,
        "journal": citation.journal,
        "howpublished": citation.paper if kind == "misc" else None,
        "year": citation.year,
    }
    # The second pair of braces keeps a title's capitals.
    fields = {"title": f"{{{text.latex(citation.title)}}}"}
    fields |= {key: text.latex(str(value)) for key, value in words.items() if value}
    fields |= {"url": _address(citation)} if citation.paper else {}
    lines = "".join(f"  {key} = {{{value}}},\n" for key, value in fields.items())
    return f"@{kind}{{{citation.key},\n{lines}}}\n"


def _address(citation: Citation) -> str:
    return f"https://{quote(citation.paper or '', safe='/:?=&#%')}"


def _rendered(
    paragraph: Paragraph, escape: Callable[[str], str], cite: Callable[[list[Citation]], str]
) -> str:
    return "".join(escape(p) if isinstance(p, str) else cite(p) for p in paragraph if p)


def _joined(items: Sequence[Paragraph], last: str = " and ") -> Paragraph:
    glue = ["", *[", "] * (len(items) - 2), last]
    return [piece for word, item in zip(glue, items, strict=False) for piece in (word, *item)]


def _flags(members: Sequence[tuple[str, RunRecord]]) -> list[str]:
    raised = [
        f" The run of {name} was flagged: {'; '.join(flag.rstrip('.') for flag in record.flags)}."
        for name, record in members
        if record.flags
    ]
    return raised or [" No flag was raised."]


def _value(value: object) -> str:
    if isinstance(value, tuple | list):
        return ", ".join(map(_value, value))
    if isinstance(value, float):
        short = options.fraction(value)
        return short if options.number(short) == value else repr(value)
    return str(value)


class _Writer:
    def __init__(self, record: RunRecord, library: Library) -> None:
        self.record, self.library = record, library
        self.threat = build_threat(record.threat.norm, record.threat.eps)

    def model(self, name: str) -> Paragraph:
        about: ModelRecord = self.record.model
        spec = about.spec or ""
        known = self.library.registry.matches("models", spec.partition(":")[0])
        built = spec if known else Path(spec).name
        facts = [built] if built and built not in (name, name.partition("@")[0]) else []
        facts.append(f"weights SHA-256 {about.digest[:DIGITS]}")
        if about.mean and about.std:
            facts.append(f"inputs normalised by mean {_value(about.mean)}, std {_value(about.std)}")
        if about.threshold is not None:
            facts.append(f"class 1 above an output of {about.threshold:g}")
        return [f"{name} ({'; '.join(facts)})", self._cite("models", spec)]

    def protocol(self) -> Iterator[Piece]:
        """Everything but the model and the flags."""
        for part in (self._data, self._defenses, self._search, self._certifiers, self._running):
            yield from part()

    def _data(self) -> Iterator[Piece]:
        data, threat, target = self.record.data, self.threat, self.record.target
        if data.name is None:
            shape = "x".join(map(str, data.shape))
            yield f" on {data.n:,} images of shape {shape} (SHA-256 {data.digest[:DIGITS]})"
        else:
            yield f" on the first {data.n:,} test images of {data.name}"
            yield self._cite("datasets", data.name)
        if isinstance(threat, Prop):
            yield f", against {threat} ({threat.spec}), in a random pose for each image."
        elif threat.eps or self.record.attacked:
            yield (
                f", against perturbations of {threat.norm} norm at most {_value(threat.eps)}, "
                "with pixels in [0, 1]."
            )
        else:
            yield f", for certified {threat.norm} radii, with pixels in [0, 1]."
        if target is not None:
            yield (
                f" A break had to reach {TARGETS.get(str(target), f'class {target}')}. The success "
                "rate is over the correctly classified images that are not of their target's class."
            )

    def _defenses(self) -> Iterator[Piece]:
        if steps := [self._method("defenses", step) for step in self.record.defenses]:
            yield " Each input first passed through "
            yield from _joined(steps, " and then ")
            yield ", and every break was confirmed on that whole pipeline."
        if detector := self.record.detection:
            yield " A break also had to pass the detector "
            yield from self._method("detectors", detector)
            yield (
                f", which read the layers {_value(detector.layers)} and was fitted on other images."
                " A rejected clean image counted as an error."
            )

    def _search(self) -> Iterator[Piece]:
        record = self.record
        if record.suite:
            yield " We attacked with the suite "
            yield from self._method("suites", record.suite)
        elif record.attacks:
            yield " We attacked with "
            yield from _joined([self._method("attacks", a) for a in record.attacks], " and then ")
            yield ", each on the images that were still unbroken" * (len(record.attacks) > 1)
        else:
            yield " No attack was run"
        yield "."
        if len(record.curve) > 1:
            budgets = _value([point.eps for point in record.curve])
            yield f" The search covered the budgets {budgets}, of which this is the largest."
        if record.naive_accuracy is not None:
            ignored = "detector" if record.detection else "defenses"
            yield f" Breaks by {blind.STEPS} steps of PGD that ignore the {ignored} also counted."
        if record.detection:
            yield (
                " A second search aimed at the classifier and the detector together, with those "
                "methods where they support that, and otherwise with the default suite."
            )
        if record.model.random:
            yield " The classifier is random, so each accuracy is a mean chance over fresh draws."

    def _certifiers(self) -> Iterator[Piece]:
        for able, group in groupby(self.record.certifiers, lambda c: c.unsupported is None):
            certifiers = list(group)
            yield " Certificates came from " if able else " No certificate came from "
            yield from _joined([self._method("certifiers", c) for c in certifiers])
            chance = sum(certifier.failure_probability for certifier in certifiers)
            if not able:
                yield ", which could not bound the model"
            elif chance:
                yield f", with a chance of at most {chance:g} of a false one for each image"
            yield "."
        if vote := self.record.model.vote:
            yield f" Every figure is for the classifier that {vote} makes of the model."

    def _running(self) -> Iterator[Piece]:
        record, place = self.record, self.record.environment
        versions = ", ".join(f"{name} {place.versions[name]}" for name in sorted(place.versions))
        threads = f"{place.threads} thread{'s' * (place.threads != 1)}"
        device = f"a CPU with {threads}" if place.device == "cpu" else place.device
        yield " Intervals are 95% Clopper-Pearson intervals." * record.attacked
        yield (
            f" We used seed {record.seed} and shards of {record.shard_size:,} images, on {device} "
            f"({versions})."
        )

    def _method(self, kind: str, method: MethodRecord) -> Paragraph:
        facts = [] if method.version is None else [f"version {method.version}"]
        facts += [f"{key}={_value(value)}" for key, value in method.given.items()]
        cited = self._cite(kind, method.name)
        inner = method.given.get("attack") if kind == "attacks" else None
        while isinstance(inner, str) and self._wraps(method.name):
            cited += self._cite(kind, inner)
            inner = options.split(inner)[1].get("attack") if self._wraps(inner) else None
        return [method.name + f" ({', '.join(facts)})" * bool(facts), cited]

    def _wraps(self, spec: str) -> bool:
        for claim in self.library.registry.matches("attacks", spec.partition(":")[0]):
            with suppress(PluginError, TypeError):
                return issubclass(claim.load(), Wrapper)  # type: ignore[arg-type]
        return False

    def _cite(self, kind: str, spec: str) -> list[Citation]:
        return self.library.cite(kind, spec.partition(":")[0], self.threat.norm)
