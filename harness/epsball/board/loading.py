"""What it takes to load an entry's model and data, without trusting the entry."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from epsball.board.folder import Board, Location, Row
from epsball.errors import EpsballError
from epsball.loading.examples import named_dataset
from epsball.loading.exported import names_export
from epsball.loading.models import names_code
from epsball.options import split, written
from epsball.records.entry import Source
from epsball.registry import Registry


@dataclass(frozen=True)
class Given:
    """What the caller says about loading an entry. The entry's digests hold all the same."""

    model: object = None
    """In place of what the entry names."""
    weights: Location | None = None
    weights_key: str | None = None
    mean: Any = None
    std: Any = None
    trust_code: bool = False
    """Run the code that the entry names."""
    data: object = None
    """The track's examples, if they are not in the data folder."""
    device: Any = None
    batch_size: int | None = None


def keywords_for(board: Board, row: Row, given: Given) -> dict[str, Any]:
    """The keywords with which `evaluate` loads the entry's model and data."""
    source, model, weights = row.entry.model or Source(), given.model, given.weights
    if model is None and source.spec is None and source.file:
        model, weights = str(weights or _file(board, source, "--model")), None
        if not names_export(model):
            raise EpsballError(f"The entry's model, {model}, is not an .onnx or a .pt2 file.")
    elif model is None:
        model = _spec(board, source, given.trust_code)
    if weights is None and source.spec and source.file and isinstance(model, str):
        weights = None if Path(model).is_dir() else _file(board, source, "--weights")
    own = source.model_dump(include={"weights_key", "mean", "std", "output", "threshold"})
    own["weights_key"] = own["weights_key"] if weights else None
    passed = "weights_key", "mean", "std", "trust_code", "device", "batch_size"
    chosen = {key: value for key in passed if (value := getattr(given, key)) is not None}
    return own | chosen | {"model": model, "weights": weights, "data": _data(board, row, given)}


def _spec(board: Board, source: Source, trust_code: bool) -> str:
    if source.spec is None:
        raise EpsballError(
            "The entry does not say how to load its model. Name it with --model and --weights."
        )
    spec = f"{board.path(source.code)}:{source.spec}" if source.code else source.spec
    if source.code or names_code(spec, registry := Registry()):
        if not trust_code:
            raise EpsballError(
                f"The entry's model is built by the code {spec}. "
                "Read it, and if you trust it, add --trust-code."
            )
    else:
        registry.find("models", spec.partition(":")[0].strip())
    return spec


def _file(board: Board, source: Source, option: str) -> Path:
    if source.kept and source.file:
        if not (path := board.path(source.file)).is_file():
            raise EpsballError(f"There is no file {path}, which holds the entry's weights.")
        return path
    where = f"Download {source.link}" if source.link else "Ask the entry's authors for them"
    raise EpsballError(
        f"The board does not hold the entry's weights. {where}, and give the file with {option}."
    )


def _data(board: Board, row: Row, given: Given) -> object:
    """A caller's folder for a registered data set keeps the entry's framing."""
    spec, registry = row.entry.dataset or row.track.dataset, Registry()
    name = spec.partition(":")[0]
    if not registry.matches("datasets", name):
        return given.data or str(board.folder / row.track.dataset)
    if isinstance(given.data, str) and given.data.partition(":")[0] == name:
        root = getattr(named_dataset(given.data, registry), "root", None)
        return written(name, split(spec)[1] | {"root": root})
    return spec if given.data is None else given.data
