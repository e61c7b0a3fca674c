"""The errors that a user can mend, and helpers that word them."""

from collections.abc import Iterable
from difflib import get_close_matches


class EpsballError(Exception):
    """A problem with the input. The CLI prints it without a traceback and exits 2."""


class PluginError(EpsballError):
    """A plugin crashed or broke a rule. The run stops, so nothing is counted as robust."""


class Unsupported(EpsballError):
    """A certifier cannot bound this model. The message names the layer that it stopped at."""


def unknown(what: str, name: str, known: Iterable[str]) -> EpsballError:
    """The error for a name that is not among `known`, with the nearest one suggested."""
    names = {choice.lower(): choice for choice in sorted(known)}
    nearest = get_close_matches(name.lower(), names, n=1, cutoff=0.5)
    hint = f" Did you mean '{names[nearest[0]]}'?" if nearest else ""
    choices = some(names.values(), 12) or "none"
    return EpsballError(f"Unknown {what} {name!r}.{hint} Known: {choices}.")


def some(names: Iterable[str], most: int = 5) -> str:
    """A comma-separated list, cut short after `most` names."""
    listed = list(names)
    rest = f" and {len(listed) - most} more" if len(listed) > most else ""
    return ", ".join(listed[:most]) + rest


def brief(error: BaseException) -> str:
    """Someone else's exception in one line."""
    lines = str(error).strip().splitlines()
    return f"{type(error).__name__}: {lines[0][:300]}" if lines else type(error).__name__
