"""Writes the catalogue in attacks.md from the registry. With --check, fails if it is stale."""

import re
import sys
from pathlib import Path

from tabulate import tabulate

import epsball
from epsball import options
from epsball.registry import Claim, Registry

PAGE = Path(__file__).with_name("attacks.md")
TABLE = re.compile(r"(?<=<!-- catalogue -->\n).*(?=<!-- end -->)", re.DOTALL)
HEADERS = "Name", "Method", "Threats", "Access", "Kind", "Options", "Paper"


def row(claim: Claim) -> list[str]:
    attack = options.build(claim.name, claim.load(), {})
    assert isinstance(attack, epsball.Attack)
    wraps = isinstance(attack, epsball.Wrapper)
    kind = "minimum norm" if attack.minimum_norm else "fixed budget"
    kind += "" if set(epsball.GOALS) <= set(attack.goals) else f", only {attack.goals[0]}"
    defaults = options.values(attack).items()
    return [
        f"`{claim.name}`",
        claim.summary().rstrip("."),
        "those of `attack`" if wraps else ", ".join(attack.norms),
        attack.access,
        "wrapper" if wraps else kind,
        ", ".join(f"`{options.written('', {key: value})[1:] or key}`" for key, value in defaults),
        f"[{attack.paper.rpartition('/')[2]}](https://{attack.paper})" if attack.paper else "",
    ]


def current_page() -> str:
    claims = [claim for claim in Registry().claims("attacks") if claim.distribution == "epsball"]
    table = re.sub(r"(?<=[ -]{3})[ -]+(?=\|)", "", tabulate(map(row, claims), HEADERS, "github"))
    return TABLE.sub(lambda _: re.sub(" +", " ", table) + "\n", PAGE.read_text("utf-8"))


if __name__ == "__main__":
    page = current_page()
    if "--check" not in sys.argv:
        PAGE.write_text(page, "utf-8")
    elif page != PAGE.read_text("utf-8"):
        sys.exit(f"{PAGE} is out of date. Run: make docs")
