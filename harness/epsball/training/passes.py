"""The count of images that go forward or backward through the model."""

from torch import Tensor


class Passes:
    def __init__(self) -> None:
        self.total = 0

    def count(self, output: Tensor, each: int = 1) -> None:
        """Adds `each` passes a row now, and again whenever a gradient flows back through it."""
        passes = each * len(output)

        def add(_: object = None) -> None:
            self.total += passes

        add()
        if output.requires_grad:
            output.register_hook(add)
