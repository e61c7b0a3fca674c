"""The built-in certifiers."""

PLUGINS = {
    "ibp": "ibp:IBP",
    "crown": "crown:Crown",
    "lipschitz": "lipschitz:Lipschitz",
    "milp": "milp:MILP",
    "smoothing": "smoothing:Smoothing",
}
