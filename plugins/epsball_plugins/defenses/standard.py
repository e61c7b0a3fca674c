"""Training with no defense."""

from dataclasses import dataclass

from epsball import TrainingDefense


@dataclass(frozen=True)
class Standard(TrainingDefense):
    """Cross-entropy on clean images."""

    select = "clean"
