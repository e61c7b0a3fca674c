import pytest

from builtin_attacks import EVERY_QUICK_ATTACK
from epsball.testing import check_attack


@pytest.mark.parametrize("attack", EVERY_QUICK_ATTACK)
def test_it_keeps_the_rules_in_each_norm_that_it_declares(attack):
    check_attack(attack, examples=4)
