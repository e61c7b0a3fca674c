"""Each example's queries, counted against the budget of the attack that makes them."""

import copy
from typing import Self

import torch
from torch import Tensor

from epsball.errors import EpsballError

FREE_REFUSALS = 4
"""Candidates that the referee may refuse for one example, as rounding makes it do, for nothing."""


class AccessError(EpsballError):
    """A plugin asked for more than it declared."""


class Queries:
    """`spent` has one count for each example of the shard. Indexing selects a search's rows."""

    def __init__(self, budget: int | None, spent: Tensor, owners: Tensor) -> None:
        self._budget, self._spent, self._owners = budget, spent, owners
        self._limit = spent + (2**62 if budget is None else budget)
        self._refused = torch.zeros_like(spent)

    def __getitem__(self, rows: Tensor | slice) -> Self:
        twin = copy.copy(self)
        twin._owners = self._owners[rows]
        return twin

    def charge(self, count: int, rows: Tensor | None) -> None:
        """Without `rows`, the images go to the examples in turn, the least charged first."""
        owners = self._owners if rows is None else self._owners[rows]
        if count != len(owners):
            if rows is not None or not len(owners):
                raise AccessError(f"it sent {count} images for {len(owners)} examples")
            turns = torch.arange(count, device=owners.device) % len(owners)
            owners = owners[self._spent[owners].argsort(stable=True)][turns]
        self._spent.index_add_(0, owners, torch.ones_like(owners))
        if self._spent.is_cpu:  # A GPU is checked between attacks, rather than wait for the host.
            self.check()

    def refuse(self, examples: Tensor) -> None:
        """A refused candidate tells as much as a label does, so it takes a query's place."""
        self._refused.index_add_(0, examples, torch.ones_like(examples))
        beyond = examples[self._refused[examples] > FREE_REFUSALS]
        self._limit.index_add_(0, beyond, -torch.ones_like(beyond))
        self.check()

    def check(self) -> None:
        if (self._spent > self._limit).any():
            raise AccessError(f"it went over its budget of {self._budget} queries an example")
