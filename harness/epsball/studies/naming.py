"""Short names for finished runs: no longer than it takes to tell them apart."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from epsball import options
from epsball.errors import EpsballError
from epsball.records.run import MethodRecord, RunRecord
from epsball.records.training import TrainingFolder
from epsball.studies.several import endings


def given_runs(runs: object) -> list[tuple[str | None, object]]:
    """One run, a list of runs or of pairs (name, run), or a dict from names to runs."""
    if isinstance(runs, Mapping):
        runs = list(runs.items())
    given: list[tuple[str | None, object]] = [
        (str(run[0]), run[1]) if isinstance(run, tuple) and len(run) == 2 else (None, run)
        for run in (runs if isinstance(runs, list | tuple) else [runs])
    ]
    if not given:
        raise EpsballError("Name at least one run.")
    return given


def model_choices(record: RunRecord, folder: Path | None) -> list[str]:
    """For `told_apart`: the name that it was given, or else its weights'; then its folder's."""
    about, spec = record.model, record.model.spec or ""
    names = [about.name] * 2
    if about.weights and about.name in (spec, Path(spec).name):
        weights = Path(about.weights)
        trained = weights == TrainingFolder(weights.parent).weights_path
        own = weights.parent.name if trained else weights.stem
        names = [own, f"{about.name}@{own}"]
    return [*names, *(endings(folder) if folder else [])]


def classifier(record: RunRecord) -> str:
    """The same for two runs of one model behind the same defenses."""
    about = record.model.model_dump(exclude={"name", "weights", "weights_key"})
    # Model objects with equal weights, or with none, may still be different code.
    errors = [letter == "m" for letter in record.verdicts] * (not record.model.random)
    unnamed = None if record.model.spec else (record.model.name, errors)
    detector = record.detection and (str(record.detection), record.detection.layers)
    return repr((about, unnamed, record.defenses, detector))


def briefly(groups: Sequence[Sequence[MethodRecord]]) -> list[str]:
    """Each group's methods, with only the options in which namesakes differ."""
    methods = [method for group in groups for method in group]

    def name(method: MethodRecord) -> str:
        rivals = [other for other in methods if other.name == method.name]
        own = method.options.items()
        telling = {
            key: value for key, value in own if any(r.options.get(key) != value for r in rivals)
        }
        spec = options.written(method.name, telling)
        return (
            f"{spec} v{method.version}"
            if any(r.version != method.version for r in rivals)
            else spec
        )

    return [" + ".join(map(name, group)) for group in groups]


def searches(records: Sequence[RunRecord]) -> list[str]:
    """Each run's suite or attacks."""
    return briefly([[record.suite] if record.suite else record.attacks for record in records])


def defenses(records: Sequence[RunRecord]) -> list[str]:
    """Each run's transformations and detector."""
    return briefly([[*r.defenses, *filter(None, [r.detection])] for r in records])
