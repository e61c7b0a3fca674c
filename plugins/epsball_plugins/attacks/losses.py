"""Losses that several attacks share. Each gives one value a row, to be maximised."""

from torch import Tensor

from epsball import Loss, Search


def smooth_loss(search: Search) -> Loss:
    """The log-odds of a break, whose gradient points the way of cross-entropy's."""
    goal = search.goal
    return lambda logits, rows: goal[rows].loss(logits)


def margin_loss(search: Search) -> Loss:
    goal = search.goal
    return lambda logits, rows: -goal[rows].margin(logits)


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
