"""The argument of the commands that take several models."""

from typing import Annotated

from typer import Argument

SEVERAL = (
    "As for evaluate. MODEL@WEIGHTS gives one its own weights, and "
    "MODEL@WEIGHTS,name=mine,mean=[0.5,0.5,0.5],std=0.25 its own name and normalisation."
)
Models = Annotated[list[str], Argument(metavar="MODEL...", help=SEVERAL)]
