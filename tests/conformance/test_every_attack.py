import pytest

from builtin_attacks import QUICK_ATTACKS
from epsball.testing import check_attack


@pytest.mark.parametrize("attack", QUICK_ATTACKS)
def test_it_keeps_the_rules(attack):
    check_attack(attack, examples=20)
