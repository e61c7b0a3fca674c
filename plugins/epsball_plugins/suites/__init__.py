"""The built-in suites."""

PLUGINS = {
    "standard": "standard.suite:Standard",
    "autoattack": "autoattack:AutoAttack",
    "autoattack-rand": "autoattack:AutoAttackRandom",
}
