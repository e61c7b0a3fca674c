"""The leaderboard's speed, and what its check makes of honest and of forged entries.

python benchmarks/leaderboard.py build
python benchmarks/leaderboard.py honest [--weights FOLDER] [--record]
python benchmarks/leaderboard.py forged
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import epsball
from epsball.board import Board, build, check
from epsball.records.entry import Entry

BOARD = Path(__file__).parents[1] / "leaderboard"
VICTIM = "entries/mnist-linf/mnist-pgd-at.json"
FORGERIES = {
    "eps 0.28": {"eps": 0.28},
    "eps 0.29": {"eps": 0.29},
    "pgd in place of the suite": {"attacks": "pgd"},
    "effort 0.1": {"suite": "standard:effort=0.1"},
}


def time_build(folder: Path, count: int = 1000) -> None:
    entry = json.loads((BOARD / VICTIM).read_text())
    (folder / "entries/mnist-linf").mkdir(parents=True)
    for number in range(count):
        verdicts = entry["verdicts"].replace("o", "b", number)
        own = {"verdicts": verdicts, "robust_accuracy": verdicts.count("o") / entry["n"]}
        path = folder / f"entries/mnist-linf/model-{number}.json"
        path.write_text(json.dumps(entry | own | {"name": f"model {number}"}))
    build(folder)
    for page in folder.rglob("*.md"):
        page.unlink()
    for label, flags in {"every page, plots aside": [], "--check": ["--check"]}.items():
        command = [sys.executable, "-m", "epsball", "leaderboard", "build", "--board", folder]
        started = time.perf_counter()
        subprocess.run([*command, *flags], check=True, capture_output=True)
        print(f"{count:,} entries, {label}: {time.perf_counter() - started:.2f} s")


def check_honest(theirs: Path | None, record: bool, names: list[str]) -> None:
    """`theirs` holds the linked weights, each named as its entry, with any suffix."""
    for row in Board(BOARD).rows():
        model, weights = row.entry.model, None
        if not model or (names and not any(name in row.place for name in names)):
            continue
        if model.file and not model.kept:
            found = sorted(theirs.glob(f"{Path(row.place).stem}.*")) if theirs else []
            if not found:
                continue
            weights = found[0]
        started = time.process_time()
        seen = check(BOARD / row.place, weights=weights, trust_code=True, record=record)
        line = f"{row.place}: {'holds' if seen else seen.problems}"
        if isinstance(row.entry, Entry) and seen.attacked:
            points = 100 * seen.breaks / seen.attacked * row.entry.robust_accuracy
            line += (
                f", {seen.breaks} of {seen.attacked} ({points:.2f} points), {seen.allowed} allowed"
            )
        print(f"{line}, {time.process_time() - started:.1f} s", flush=True)


def check_forged(folder: Path, checks: int = 3) -> None:
    """Passes a weaker run off as the entry's, with its verdicts and figures in agreement."""
    shutil.copytree(BOARD / "weights", folder / "weights")
    (path := folder / VICTIM).parent.mkdir(parents=True)
    entry = json.loads((BOARD / VICTIM).read_text())
    model, weights = entry["model"]["spec"], BOARD / entry["model"]["file"]
    for label, settings in FORGERIES.items():
        record = epsball.evaluate(model, "mnist", weights=weights, **settings).record
        forged = {"verdicts": record.verdicts, "robust_accuracy": record.robust_accuracy}
        path.write_text(json.dumps(entry | forged))
        seen = [check(path, record=False) for _ in range(checks)]
        gain = 100 * (forged["robust_accuracy"] - entry["robust_accuracy"])
        print(
            f"{label}: {gain:+.2f} points, breaks {[one.breaks for one in seen]}, "
            f"{seen[0].allowed} allowed, refused {sum(not one for one in seen)} of {checks}",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["build", "honest", "forged"])
    parser.add_argument("--weights", type=Path, help="a folder of the linked weights")
    parser.add_argument("--record", action="store_true", help="store the breaks as challenges")
    parser.add_argument("--only", nargs="*", default=[], help="parts of the entries' paths")
    asked = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if asked.what == "honest":
            check_honest(asked.weights, asked.record, asked.only)
        else:
            (time_build if asked.what == "build" else check_forged)(Path(scratch))
