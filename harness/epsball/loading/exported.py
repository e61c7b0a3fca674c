"""Models that come as one file: ONNX, and the archives of `torch.export`."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map

from epsball import seeds
from epsball.errors import EpsballError, brief
from epsball.loading.optional import require
from epsball.loading.pictures import Inputs

ONNX, ARCHIVE = ".onnx", ".pt2"
NEWEST_OPSET = 17
"""The last in which onnx2torch knows the common layers."""


class Exported(nn.Module):
    """A graph that was fixed for one layout and perhaps one batch size, made to take any batch."""

    def __init__(self, graph: nn.Module, shape: Sequence[int | None]) -> None:
        super().__init__()
        self.graph, self.training = graph, False
        self.batch, *self.image = shape
        self.channels_last = len(shape) == 4 and shape[3] in (1, 3) and shape[1] not in (1, 3)
        self.vectorised = False
        if self.batch and None not in self.image:
            self._choose_way()

    def inputs(self) -> Inputs | None:
        sides = self.image[::-1] if self.channels_last else self.image
        if len(sides) != 3 or sides[0] not in (1, 3):
            return None
        return Inputs(size=sides[1] if sides[1] == sides[2] else None, channels=sides[0])  # type: ignore[arg-type]

    def train(self, mode: bool = True) -> Self:
        """The graph's mode was fixed when it was exported."""
        return self

    def forward(self, x: Tensor) -> Any:
        if len(self.image) == 1:
            x = x.flatten(1)
        elif self.channels_last and x.shape[1] == self.image[2]:
            x = x.permute(0, 2, 3, 1)
        return self._in_groups(x, self.batch) if self.batch else self.graph(x)

    def _in_groups(self, x: Tensor, size: int) -> Any:
        groups = torch.cat([x, x.new_zeros(-len(x) % size, *x.shape[1:])]).unflatten(0, (-1, size))
        if self.vectorised:
            outputs = torch.vmap(self.graph)(groups)
        else:
            outputs = tree_map(lambda *parts: torch.stack(parts), *map(self.graph, groups))
        return tree_map(lambda part: part.reshape(len(groups) * size, -1)[: len(x)], outputs)

    def _choose_way(self) -> None:
        """The whole batch at once, or else vmap, wherever that equals a group at a time."""
        size = self.batch or 1
        like = next(self.graph.parameters(), torch.empty(0, device="cpu"))
        x = like.new_empty([3 * size, *map(int, self.image)])  # type: ignore[arg-type]
        x.uniform_(generator=seeds.generator(x.device, "exported"))
        with torch.no_grad():
            expected = tree_leaves(self._in_groups(x, size))

            def agrees(found: object) -> bool:
                pairs = zip(tree_leaves(found), expected, strict=True)
                return all(
                    a.shape == b.shape and (a - b).abs().max() <= 1e-5 * b.abs().max()
                    for a, b in pairs
                )

            with suppress(Exception):
                if agrees(self.graph(x)):
                    self.batch = None
                    return
            self.vectorised = True
            with suppress(Exception):
                if agrees(self._in_groups(x, size)):
                    return
            self.vectorised = False


def names_export(spec: str) -> bool:
    return spec.lower().endswith((ONNX, ARCHIVE))


def unpickles(spec: str) -> bool:
    return spec.lower().endswith(ARCHIVE)


def load_export(path: Path, trust_code: bool) -> Exported:
    if not path.is_file():
        raise EpsballError(f"There is no file {path}.")
    if unpickles(path.name) and not trust_code:
        raise EpsballError(
            f"Opening the torch.export archive {path} can run code. If you trust it, add "
            "--trust-code (trust_code=True)."
        )
    try:
        graph, shapes = _read_archive(path) if unpickles(path.name) else _read_onnx(path)
        if len(shapes) != 1:
            raise EpsballError(f"{path} takes {len(shapes)} inputs, not just a batch of images.")
        return Exported(graph, shapes[0])
    except EpsballError:
        raise
    except Exception as error:
        raise EpsballError(f"{path} cannot be loaded as a model: {brief(error)}") from error


def _read_archive(path: Path) -> tuple[nn.Module, list[list[int | None]]]:
    program = torch.export.load(path)
    given = program.graph_signature.user_inputs
    shapes = [node.meta["val"].shape for node in program.graph.nodes if node.name in given]
    return program.module(), [[n if isinstance(n, int) else None for n in s] for s in shapes]


def _read_onnx(path: Path) -> tuple[nn.Module, list[list[int | None]]]:
    onnx, onnx2torch = (require(name, "onnx") for name in ("onnx", "onnx2torch"))
    model = onnx.load(path, format="protobuf")
    if any(opset.version > NEWEST_OPSET for opset in model.opset_import if not opset.domain):
        with suppress(RuntimeError):
            model = onnx.version_converter.convert_version(model, NEWEST_OPSET)
    for number, node in enumerate(model.graph.node):
        # torch.fx writes a node's name into source code, so a stranger's names must not get there.
        node.name = f"{node.op_type}_{number}"
        for attribute in node.attribute:
            if attribute.name == "allowzero":  # It matters only for tensors with no values.
                attribute.i = 0
    weights = {tensor.name for tensor in model.graph.initializer}
    shapes = [
        [side.dim_value if side.dim_value > 0 else None for side in put.type.tensor_type.shape.dim]
        for put in model.graph.input
        if put.name not in weights
    ]
    return onnx2torch.convert(model).eval(), shapes
