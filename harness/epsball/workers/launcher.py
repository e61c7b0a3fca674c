"""A command that `torchrun` started joins the other processes, and only the first one prints."""

import os
from typing import Literal


def team_of(workers: int | None) -> int | Literal["torchrun"] | None:
    launched = "TORCHELASTIC_RUN_ID" in os.environ and os.environ.get("WORLD_SIZE") != "1"
    return "torchrun" if workers is None and launched else workers


def leads(workers: object) -> bool:
    return workers != "torchrun" or os.environ["RANK"] == "0"
