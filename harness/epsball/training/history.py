"""A run's epochs as a CSV file and a plot."""

import csv
import io
from pathlib import Path

from epsball.records.files import write_atomically
from epsball.records.plots import COLUMN, drawing, save_plot
from epsball.records.training import Epoch, TrainingRecord


def write_table(record: TrainingRecord, folder: Path) -> None:
    text = io.StringIO()
    writer = csv.DictWriter(text, list(Epoch.model_fields), lineterminator="\n")
    writer.writeheader()
    writer.writerows(epoch.model_dump() for epoch in record.epochs)
    write_atomically(folder / "epochs.csv", text.getvalue())


def write_plot(record: TrainingRecord, folder: Path) -> None:
    from matplotlib.ticker import MaxNLocator

    numbers = [epoch.epoch for epoch in record.epochs]
    with drawing(2 * COLUMN, 2.8) as figure:
        accuracy, loss = figure.subplots(1, 2, sharex=True)
        accuracy.plot(numbers, [100 * e.clean_accuracy for e in record.epochs], ".-", label="clean")
        accuracy.plot(numbers, [100 * e.robust_accuracy for e in record.epochs], ".-", label="PGD")
        accuracy.axvline(record.best_epoch, color="grey", linestyle=":", label="kept")
        accuracy.set(xlabel="Epoch", ylabel="Validation accuracy (%)")
        accuracy.xaxis.set_major_locator(MaxNLocator(integer=True))
        accuracy.legend()
        loss.plot(numbers, [epoch.loss for epoch in record.epochs], ".-")
        loss.set(xlabel="Epoch", ylabel="Training loss")
    save_plot(figure, folder / "epochs.png")
