"""AutoAttack's class and RobustBench's function, so that a script switches by its import."""

from epsball.compat.autoattack import AutoAttack
from epsball.compat.robustbench import benchmark

__all__ = ["AutoAttack", "benchmark"]
