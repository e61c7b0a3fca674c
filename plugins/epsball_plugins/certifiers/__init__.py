"""The built-in certifiers."""

PLUGINS: dict[str, str] = {}
