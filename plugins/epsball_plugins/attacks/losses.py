"""Losses that several attacks share. Each gives one value a row, to be maximised."""

from collections.abc import Callable

import torch
from torch import Tensor

from epsball import Goal, Loss, Search, Targeted, Untargeted


def log_odds(search: Search) -> Loss:
    """The log-odds of a break, whose gradient points the way of cross-entropy's."""
    goal = search.goal
    return lambda logits, rows: goal[rows].loss(logits)


def smooth_loss(search: Search) -> Loss:
    """Has the gradient of `log_odds`, for a step rule that does not read the loss itself."""
    return _linearised(search.goal, lambda others: others.softmax(1)) or log_odds(search)


def margin_loss(search: Search) -> Loss:
    """Has the gradient of minus the margin, for a step rule that does not read the loss itself."""
    goal = search.goal

    def highest(others: Tensor) -> Tensor:
        return torch.zeros_like(others).scatter_(1, others.argmax(1, keepdim=True), 1)

    return _linearised(goal, highest) or (lambda logits, rows: -goal[rows].margin(logits))


def _linearised(goal: Goal, weigh: Callable[[Tensor], Tensor]) -> Loss | None:
    """The built-in goals set one class against the others, so their slopes can be written out.

    On a small batch, autograd through the goal takes a third as long as a small model does.
    """
    if type(goal) not in (Untargeted, Targeted):
        return None
    classes = (goal.targets if isinstance(goal, Targeted) else goal.labels)[:, None]

    def loss(logits: Tensor, rows: Tensor) -> Tensor:
        own = classes if rows.shape[0] == classes.shape[0] else classes[rows]
        weights = weigh(logits.detach().scatter(1, own, -torch.inf)).scatter_(1, own, -1)
        return (logits * (weights.neg_() if isinstance(goal, Targeted) else weights)).sum(1)

    return loss


def ratio_loss(search: Search, targets: Tensor | None = None) -> Loss:
    """The difference of logits ratio (DLR), which no scaling or shift of the logits changes."""
    goal, enough = search.goal, search.model.classes >= 4
    if not enough:
        search.flag("few-classes", "there are too few classes for DLR, so a margin loss stood in")

    def loss(logits: Tensor, rows: Tensor) -> Tensor:
        if targets is None:
            gain = -goal[rows].margin(logits)
        else:
            gain = goal[rows].lead(logits, targets[rows])
        if not enough:
            return gain
        top = logits.topk(3 if targets is None else 4, dim=1).values
        return gain / (top[:, 0] - top[:, 2:].mean(1) + 1e-12)

    return loss
