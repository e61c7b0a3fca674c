"""What several detectors share: distances, and a regression that joins their layers' scores."""

import torch
from torch import Tensor


def squared_distances(points: Tensor, others: Tensor) -> Tensor:
    """In float64, where expanding the square loses nothing that matters."""
    points, others = points.double(), others.double()
    lengths = points.square().sum(1, keepdim=True) + others.square().sum(1)
    return torch.addmm(lengths, points, others.T, alpha=-2).clamp_min(0)


def fit_regression(scores: Tensor, adversarial: Tensor) -> Tensor:
    """The weight of each column of `scores` in a logistic regression."""
    from sklearn.linear_model import LogisticRegression

    scores = scores.double()
    spread = scores.std(0).clamp_min(1e-12)
    table = ((scores - scores.mean(0)) / spread).cpu().numpy()
    fitted = LogisticRegression(class_weight="balanced").fit(table, adversarial.cpu().numpy())
    return scores.new_tensor(fitted.coef_[0]) / spread
