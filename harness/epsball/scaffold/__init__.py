"""Writes a new plugin package from the templates beside this file. It imports no torch."""

import re
from pathlib import Path
from string import Template
from tempfile import TemporaryDirectory

from epsball.errors import EpsballError, unknown
from epsball.hookspecs import API_VERSION
from epsball.registry import Registry

TEMPLATES = Path(__file__).with_name("templates")
NAME = re.compile(r"[A-Za-z][A-Za-z0-9]*([-_][A-Za-z0-9]+)*")
LONGEST_NAME = 60
COMMANDS = {
    "model": "evaluate {} -n 100",
    "attack": "evaluate -n 100 --attack {}",
    "defense": "evaluate -n 100 --defense {}",
    "detector": "evaluate -n 100 --detector {}",
    "certifier": "certify -n 100 --eps 0.001 --certifier {}",
    "corruption": "corruptions mnist-robust -n 100 --corruption {}",
}
"""For each kind, a run that uses the new plugin."""


def write_plugin(name: str, kind: str, parent: Path, registry: Registry) -> Path:
    """Makes the folder `name` in `parent`, whole or not at all."""
    if kind not in COMMANDS:
        raise unknown("kind", kind, COMMANDS)
    if not NAME.fullmatch(name) or len(name) > LONGEST_NAME:
        raise EpsballError(
            f"A plugin's name is up to {LONGEST_NAME} letters, digits and single hyphens, and "
            "starts with a letter, such as my-attack."
        )
    words = re.split("[-_]", name.lower())
    package = "_".join(["epsball", *words])
    if registry.matches(f"{kind}s", name) or package == "epsball_plugins":
        raise EpsballError(f"The name '{name}' is taken. Choose another.")
    if (folder := parent / name).exists():
        raise EpsballError(f"{folder} already exists.")
    values = {
        "name": name,
        "kind": kind,
        "package": package,
        "distribution": package.replace("_", "-"),
        # With the kind at its end, no class is named like a keyword or an import.
        "cls": "".join(map(str.title, words)).removesuffix(kind.title()) + kind.title(),
        "api": API_VERSION,
        "command": COMMANDS[kind].format(name),
    }
    files = {
        "pyproject.toml": "pyproject",
        "README.md": "readme",
        f"src/{package}/__init__.py": "hooks",
        f"src/{package}/{kind}.py": kind,
        f"tests/test_{package}.py": f"{kind}_test",
    }
    try:
        with TemporaryDirectory(dir=parent) as scratch:
            for place, template in files.items():
                text = Template((TEMPLATES / f"{template}.txt").read_text("utf-8"))
                (path := Path(scratch, name, place)).parent.mkdir(parents=True, exist_ok=True)
                path.write_text(text.substitute(values), "utf-8")
            Path(scratch, name).rename(folder)
    except OSError as error:
        raise EpsballError(f"Cannot write {folder}: {error.strerror}.") from None
    return folder
