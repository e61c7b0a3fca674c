"""The built-in defenses."""

PLUGINS = {
    "standard": "standard:Standard",
    "pgd-at": "adversarial:PGDTraining",
    "fast-at": "adversarial:FastTraining",
}
