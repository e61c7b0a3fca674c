"""Refuses an option that is given twice, where the parser would drop the first in silence."""

from collections import Counter
from typing import Any

from typer.core import TyperCommand

from epsball.errors import EpsballError

ADVICE = {"weights": " To give each model its own, write MODEL@WEIGHTS."}


class EachOptionOnce(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        given = self.make_parser(ctx).parse_args(list(args))[2]
        for option, count in Counter(given).items():
            if count > 1 and not (option.multiple or getattr(option, "is_flag", False)):
                advice = ADVICE.get(str(option.name), "")
                raise EpsballError(f"{option.opts[0]} takes one value, and got {count}.{advice}")
        return super().parse_args(ctx, args)
