"""What the installed plugins offer, and what is wrong with any of them."""

from dataclasses import asdict
from typing import Any

from epsball.hookspecs import KINDS
from epsball.registry import Registry
from epsball.reporting.terminal import console, table
from epsball.reporting.text import printable

Catalogue = dict[str, list[dict[str, Any]]]


def catalogue(registry: Registry) -> Catalogue:
    """Each kind's names, and under `broken` the plugins that failed to load."""
    listed: Catalogue = {
        kind: [
            {
                "name": claim.name,
                "distribution": claim.distribution,
                "summary": claim.summary(),
                "contested_by": [
                    rival.distribution
                    for rival in registry.matches(kind, claim.name)
                    if rival is not claim
                ],
            }
            for claim in registry.claims(kind)
        ]
        for kind in KINDS
    }
    return listed | {"broken": [asdict(plugin) for plugin in registry.broken]}


def show(listed: Catalogue) -> None:
    rows, warnings = [], {}
    for kind in KINDS:
        for place, item in enumerate(listed[kind]):
            name = item["name"]
            rows.append(["" if place else kind, name, item["distribution"], item["summary"]])
            if item["contested_by"]:
                claimants = sorted([item["distribution"], *item["contested_by"]])
                choices = " or ".join(f"{claimant}/{name}" for claimant in claimants)
                warnings[kind, name] = f"Contested in {kind}: {name}. Write {choices}."
    broken = [f"Broken: {p['distribution']} ({p['name']}): {p['error']}" for p in listed["broken"]]
    screen = console()
    screen.print(table(["Kind", "Name", "From", "Summary"], rows))
    for warning in (*warnings.values(), *broken):
        screen.print(printable(warning), style="yellow", soft_wrap=True)
