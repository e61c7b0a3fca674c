"""An entry's own page, with the commands that check, challenge and repeat it."""

import shlex
from collections import Counter
from pathlib import Path

from epsball.board.folder import Row
from epsball.board.markup import file_link, page, table, text
from epsball.board.pages import COSTS, NUMBERS, accuracies, credit, weights
from epsball.board.standings import search_of
from epsball.options import fraction, number
from epsball.records.entry import Entry, Source
from epsball.records.run import VERDICT_NAMES, MethodRecord
from epsball.reporting.text import duration, printable

ROOT = "../../"


def entry_page(rank: int | None, row: Row) -> str:
    entry, track = row.entry, row.track
    standing = f"Rank {rank}" if rank else f"**Provisional** ({text(row.apart)})"
    flags = "\n".join(f"- Flag {text(flag)}" for flag in entry.flags)
    facts = [{"Fact": fact, "Value": value} for fact, value in _facts(row).items() if value]
    return page(
        [
            f"# {text(entry.name)}",
            f"{standing} on [{text(track.title)}]({ROOT}README.md#{track.name}).",
            table([accuracies(row)], NUMBERS),
            flags,
            table(facts),
            *_challenges(row),
            *_commands(row),
        ]
    )


def _facts(row: Row) -> dict[str, str | None]:
    entry, model, machine = row.entry, row.entry.model or Source(), row.entry.environment
    versions = ", ".join(f"{name} {version}" for name, version in machine.versions.items())
    facts = {
        "Method": text(entry.method),
        "Architecture": text(entry.architecture),
        "Extra training data": {True: "yes", False: "no", None: "not stated"}[entry.extra_data],
        "Credit": credit(entry.credit, entry.link),
        "Weights": weights(entry.model, ROOT),
        "Code": model.code and file_link(model.code, model.code, ROOT),
        "Recipe": model.recipe and file_link(model.recipe, model.recipe, ROOT),
        "Transformations": text(", ".join(map(str, entry.defenses))),
        "Examples": f"{entry.n:,} of {text(entry.dataset or row.track.dataset)}",
        "Measured with": text(f"{search_of(row)}, seed {entry.seed}"),
        "Device": text(f"{machine.device}, threads: {machine.threads}, {versions}"),
        "Digest of the weights": f"`{entry.weights_digest}`",
        "Digest of the data": f"`{entry.data_digest}`",
    }
    if isinstance(entry, Entry):
        counts = (f"{entry.verdicts.count(name[0]):,} {name}" for name in VERDICT_NAMES)
        facts |= {
            "Digest of the evidence": f"`{entry.inputs_digest or entry.evidence_digest}`",
            "Cost": f"{entry.cost.passes:,} passes, {duration(entry.cost.seconds)}",
            "Detector": text(str(entry.detector or "")),
            "Certifiers": text(", ".join(map(str, entry.certifiers))),
            "Verdicts": ", ".join(counts),
        }
    return facts | {"Entry": file_link(row.place, row.place, ROOT)}


def _challenges(row: Row) -> list[str]:
    breaks = Counter(place for place, _ in row.fallen.values())
    rows = [
        {
            "Attack": file_link(challenge.attack, place, ROOT),
            "Credit": credit(challenge.credit, challenge.link),
            "Breaks": f"{breaks[place]:,}",
            "Passes": f"{challenge.cost.passes:,}" if challenge.cost else "",
        }
        for place, challenge in row.challenges.items()
        if breaks[place]
    ]
    return ["## Challenges", table(rows, ["Breaks", *COSTS])] if rows else []


def _commands(row: Row) -> list[str]:
    model = row.entry.model or Source()
    fetched = [] if model.kept or not model.file else ["--weights", model.file]
    loading = fetched + ["--trust-code"] * model.runs_code
    first = "Run these in the board's folder."
    if not (model.spec or model.file):
        first += " The entry does not say how to load its model, so name that as MODEL."
        loading = ["--model", "MODEL"]
    elif fetched:
        first += f" The board does not hold the weights, so get {text(model.file)} first."
        loading = loading if model.spec else ["--model", *loading[1:]]
    lines = [["leaderboard", "check", row.place, *loading]]
    if isinstance(row.entry, Entry):
        lines.append(["leaderboard", "challenge", row.place, "--attack", "pgd", *loading])
    elif row.track.corruptions == "published":
        lines[0] += ["--published", "FOLDER"]
    return [
        "## Check it",
        first,
        _shell(lines),
        "## Repeat it",
        "The same device, versions and number of threads give the same verdicts.",
        _shell([_repeat(row, model)]),
    ]


def _repeat(row: Row, model: Source) -> list[str]:
    entry = row.entry
    options: list[tuple[str, object]] = [
        ("weights", model.file if model.spec else None),
        ("weights-key", model.weights_key),
        ("mean", model.mean and ",".join(map(repr, model.mean))),
        ("std", model.std and ",".join(map(repr, model.std))),
        ("output", model.output),
        ("threshold", model.threshold),
        ("dataset", entry.dataset or row.track.dataset),
        *(("defense", _spec(step)) for step in entry.defenses),
    ]
    if isinstance(entry, Entry):
        eps, guard = fraction(entry.threat.eps), entry.detector
        options += [
            ("detector", guard and (guard.file or _spec(guard))),
            ("shard-size", entry.shard_size),
            ("norm", entry.threat.norm),
            ("eps", eps if number(eps) == entry.threat.eps else entry.threat.eps),
            ("suite", entry.suite and _spec(entry.suite)),
            *(("attack", _spec(attack)) for attack in entry.attacks),
            *(("certifier", _spec(certifier)) for certifier in entry.certifiers),
        ]
    elif entry.source.kind == "published":
        options.append(("published", "FOLDER"))
    options += [("seed", entry.seed), ("batch-size", entry.environment.batch_size)]
    words = [word for key, value in options if value is not None for word in (f"--{key}", value)]
    named = f"{model.code}:{model.spec}" if model.code else model.spec or model.file or "MODEL"
    command = "evaluate" if isinstance(entry, Entry) else "corruptions"
    words += ["--trust-code"] * (model.runs_code and not model.spec)
    return [
        command,
        named,
        *map(str, words),
        "-n",
        str(entry.n),
        "--out",
        f"../runs/{entry.track}-{Path(row.place).stem}",
    ]


def _spec(method: MethodRecord) -> str:
    return str(MethodRecord(name=method.name, options=method.options))


def _shell(commands: list[list[str]]) -> str:
    lines = []
    for words in commands:
        lines.append("epsball")
        for word in (shlex.quote(printable(word)) for word in words):
            if word.startswith("--") and len(lines[-1]) > 70:
                lines[-1:] = [f"{lines[-1]} \\", "   "]
            lines[-1] += f" {word}"
    return "\n".join(["```sh", *lines, "```"])
