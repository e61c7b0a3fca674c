"""What a folder holds, for the error when it is given in place of another kind."""

from pathlib import Path

from epsball.errors import some
from epsball.records.corruptions import RECORD_FILE
from epsball.records.folder import RunFolder
from epsball.records.training import TrainingFolder
from epsball.records.written import LIST_FILE

STUDIES = "[0-9]*-*", "runs/[0-9]*-*/[0-9]*-*"
"""Where a study keeps its own runs."""


def contents(folder: Path) -> str | None:
    """Words to follow "it holds", or None if epsball wrote nothing there."""
    run, inner = RunFolder(folder), sorted(p for pattern in STUDIES for p in folder.glob(pattern))
    if run.record_path.exists():
        return "an evaluation"
    if run.terms_path.exists():
        return "an evaluation with no record.json yet. Run its command again to finish it"
    if TrainingFolder(folder).record_path.exists():
        return "a training run. Evaluate that first, with --out"
    if (folder / RECORD_FILE).exists():
        return "a run on corruptions, whose tables are there already"
    for kind, words in ((RunFolder, "evaluations"), (TrainingFolder, "training runs")):
        if found := [str(path) for path in inner if kind(path).record_path.exists()]:
            return f"a study, whose {words} are {some(found, 3)}"
    return "only a study's tables and plots" if (folder / LIST_FILE).exists() else None
