"""A run's epochs as a CSV file and a plot."""

import csv
import io
from pathlib import Path

from epsball.records.files import write_atomically
from epsball.records.training import Epoch, TrainingRecord


def write_table(record: TrainingRecord, folder: Path) -> None:
    text = io.StringIO()
    writer = csv.DictWriter(text, list(Epoch.model_fields), lineterminator="\n")
    writer.writeheader()
    writer.writerows(epoch.model_dump() for epoch in record.epochs)
    write_atomically(folder / "epochs.csv", text.getvalue())


def write_plot(record: TrainingRecord, folder: Path) -> None:
    # A bare Figure leaves pyplot's backend and current figure alone.
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    numbers = [epoch.epoch for epoch in record.epochs]
    figure = Figure(figsize=(8, 3.2))
    accuracy, loss = figure.subplots(1, 2, sharex=True)
    figure.subplots_adjust(left=0.08, right=0.98, bottom=0.15, top=0.95, wspace=0.25)
    accuracy.plot(numbers, [100 * e.clean_accuracy for e in record.epochs], ".-", label="clean")
    accuracy.plot(numbers, [100 * e.robust_accuracy for e in record.epochs], ".-", label="PGD")
    accuracy.axvline(record.best_epoch, color="grey", linestyle=":", label="kept")
    accuracy.set(xlabel="epoch", ylabel="validation accuracy (%)")
    accuracy.xaxis.set_major_locator(MaxNLocator(integer=True))
    accuracy.legend()
    loss.plot(numbers, [epoch.loss for epoch in record.epochs], ".-")
    loss.set(xlabel="epoch", ylabel="training loss")
    image = io.BytesIO()
    figure.savefig(image, format="png")
    write_atomically(folder / "epochs.png", image.getvalue())
