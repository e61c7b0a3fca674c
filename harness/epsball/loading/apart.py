"""Data for a method to prepare on, kept apart from the examples that it is tested on."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from epsball import seeds
from epsball.errors import EpsballError
from epsball.loading.examples import Examples, load_examples
from epsball.loading.pictures import Framing
from epsball.registry import Registry

READ = 256


@dataclass
class Apart:
    """The user's `data`; or else the data set's training split; or else what lies beyond n."""

    data: object
    tested: Examples
    registry: Registry
    seed: int
    framing: Framing | None = None
    classes: int | None = None
    """How many the model has."""

    def take(self, count: int) -> tuple[Tensor, Tensor]:
        """The first `count` in a seeded order, or all there are. Test images are passed over."""
        source, shape = self._source, self.tested.take(0, 1)[0].shape[1:]
        generator = seeds.portable(self.seed, "apart")
        images, labels = [], []
        for row in torch.randperm(len(source), generator=generator, device="cpu").tolist():
            x, y = source.take(row, row + 1)
            if x.shape[1:] != shape:
                raise EpsballError(
                    f"the training images have shape {tuple(x.shape[1:])}, not {tuple(shape)}"
                )
            if _key(x[0]) not in self._tested:
                images.append(x)
                labels.append(y)
            if len(images) == count:
                break
        if not images:
            raise EpsballError(
                "it needs images apart from those that it is tested on. Give train_data "
                "(--train-dataset), or an n that leaves some of the data over"
            )
        return torch.cat(images), torch.cat(labels)

    def unseen(self, count: int) -> Tensor | None:
        """Images of a named test split beyond those under test, unless the user gave `data`."""
        if self.data is not None or self.tested.dataset is None:
            return None
        test = load_examples(self.tested.dataset, None, self.registry)
        # From the far end, so that runs of different n share them.
        start = max(len(self.tested), len(test) - count)
        return test.take(start, len(test))[0] if start < len(test) else None

    @cached_property
    def _source(self) -> Examples:
        data = self.tested.dataset if self.data is None else self.data
        if data is None:
            return load_examples(self.tested.source, None, self.registry)
        examples = load_examples(data, None, self.registry, "train", self.framing)
        if self.classes:
            examples.check_classes(self.classes)
        return examples

    @cached_property
    def _tested(self) -> set[int]:
        return set(fingerprints(self.tested))


def fingerprints(examples: Examples) -> list[int]:
    """A number for each image, which only its exact copies share within one process."""
    return [_key(image) for x, _ in examples.shards(READ) for image in x]


def _key(image: Tensor) -> int:
    return hash(image.float().cpu().numpy().tobytes())
