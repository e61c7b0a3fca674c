"""The built-in certifiers."""

PLUGINS = {
    "ibp": "ibp:IBP",
    "smoothing": "smoothing:Smoothing",
}
