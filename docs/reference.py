"""Writes api.md from the public names and their docstrings."""

import inspect
import re
from functools import cached_property
from importlib import import_module
from pathlib import Path

PAGE = Path(__file__).with_name("api.md")
MODULES = "epsball", "epsball.testing", "epsball.compat"
VALUES = {
    "API_VERSION": "The version of the [plugin API](plugins.md#api-version).",
    "Count": "An option that is a whole number from 1.",
    "GOALS": "Every goal's name, for an attack that searches through `search.goal`.",
    "Lens": "A function that calls the model, and may change how gradients flow back.",
    "Loss": "A function from logits and their rows to one loss a row.",
    "NORMS": "Every norm.",
    "NonNegative": "An option that is a number from 0, or a fraction such as `8/255`.",
    "Positive": "An option that is a number above 0.",
    "Several": "An option that is one thing or a list, written `[first,second]`.",
    "Share": "An option that is a number in [0, 1].",
    "hookimpl": "Marks a function as a [hook](plugins.md#hooks).",
}
"""The names that have no docstring of their own."""


def signature(function: object) -> str:
    found = inspect.signature(function)
    bare = [p.replace(annotation=p.empty) for p in found.parameters.values() if p.name != "self"]
    return re.sub(r"<[^>]*>", "...", str(inspect.Signature(bare)))


def prose(thing: object) -> str:
    """A docstring as Markdown, with its sections as lists."""
    text = inspect.cleandoc(thing.__doc__ or "").replace("Args:\n", "").replace(":\n", ":\n\n")
    text = re.sub(r"\n {8}", " ", text)
    return re.sub(r"^ {4}(\w+):", r"- `\1`:", text, flags=re.MULTILINE)


def members(owner: type) -> list[str]:
    rows = []
    for name, member in vars(owner).items():
        function = getattr(member, "__func__", member)
        called = inspect.isfunction(function)
        if name.startswith("_") or not (called or isinstance(member, property | cached_property)):
            continue
        call = signature(function) if called else ""
        summary = prose(function).partition("\n")[0]
        rows.append(f"- `{name}{call}`{': ' * bool(summary)}{summary}")
    return rows


def entry(name: str, thing: object) -> str:
    if inspect.isfunction(thing):
        return f"### `{name}`\n\n`{name}{signature(thing)}`\n\n{prose(thing)}"
    if not inspect.isclass(thing):
        return f"### `{name}`\n\n{VALUES[name]}"
    fields = [f"`{key}`" for key in inspect.get_annotations(thing) if not key.startswith("_")]
    called = thing.__module__.startswith("epsball.compat")
    parts = [
        f"### `{name}`",
        f"`{name}{signature(thing)}`" if called else "",
        "" if (thing.__doc__ or "").startswith(f"{name}(") else prose(thing),
        f"Fields: {', '.join(fields)}." * bool(fields),
        "\n".join(members(thing)),
    ]
    return "\n\n".join(filter(None, parts))


def current_page() -> str:
    parts = ["# API reference", "`python docs/reference.py` writes this page from the code."]
    for module in map(import_module, MODULES):
        parts.append(f"## `{module.__name__}`")
        names = sorted(module.__all__, key=lambda name: (not name.islower(), name))
        parts += [entry(name, getattr(module, name)).rstrip() for name in names]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(current_page(), "utf-8")
