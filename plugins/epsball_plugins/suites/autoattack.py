"""AutoAttack (Croce and Hein 2020), with its published attacks and budgets.

These suites take no options, so a changed budget cannot carry the name.
"""

from dataclasses import dataclass
from typing import ClassVar

from epsball import Attack, Shard, Suite
from epsball_plugins.attacks.apgd import APGDCrossEntropy, APGDRatio, APGDTargeted
from epsball_plugins.attacks.fab import FABTargeted
from epsball_plugins.attacks.square import Square


@dataclass(frozen=True)
class AutoAttack(Suite):
    """The published standard AutoAttack: APGD-CE, APGD-T, FAB-T and Square."""

    version: ClassVar[int] = 1
    stages: ClassVar[dict[str, Attack]] = {
        "apgd-ce": APGDCrossEntropy(steps=100, draws=1),
        "apgd-t": APGDTargeted(steps=100, targets=9, draws=1),
        "fab-t": FABTargeted(steps=100, targets=9),
        "square": Square(queries=5000, area=0.8, rescale=False),
    }

    def run(self, shard: Shard) -> None:
        for name, attack in self.stages.items():
            shard.attack(attack, name)

    def expected_passes(self, classes: int) -> float:
        return sum(attack.expected_passes(classes) or 0 for attack in self.stages.values())


@dataclass(frozen=True)
class AutoAttackRandom(AutoAttack):
    """The published AutoAttack for random models: APGD-CE and APGD-DLR over 20 draws a step."""

    version: ClassVar[int] = 1
    stages: ClassVar[dict[str, Attack]] = {
        "apgd-ce": APGDCrossEntropy(steps=100, draws=20),
        "apgd-dlr": APGDRatio(steps=100, draws=20),
    }
