"""The table and the plot of a comparison of suites."""

import pandas as pd
from matplotlib.figure import Figure
from scipy.stats import gmean

from contenders import PEER, PEER_APGD


def table(runs, timed):
    """Means over seeds, with ratios to pyautoattack where it ran."""
    frame = pd.DataFrame(runs)
    groups = frame.groupby(["model", "contender"], sort=False)
    costs = ["passes", "seconds"] if timed else ["passes"]
    means = groups[["n", "recorded", "survivors", *costs]].mean().dropna(axis=1)
    flags = groups["flags"].agg(lambda lists: ", ".join(sorted(set().union(*lists))))
    text = ""
    if PEER in frame.contender.values:
        ratios = means[costs].rdiv(means[costs].xs(PEER, level="contender"), level="model")
        ratios = ratios.rename(columns={"passes": "fewer passes", "seconds": "faster"})
        means = means.join(ratios)
        overall = ratios.groupby("contender", sort=False).agg(gmean)
        overall.insert(0, "survivors in all", means.survivors.groupby("contender").sum())
        text = "\n\nRatios as geometric means:\n\n" + overall.round(2).to_markdown()
    if flags.any():
        means["flags"] = flags
    means = means.astype({"passes": int}).round(2).reset_index()
    return means.to_markdown(index=False, intfmt=",") + text


def plot(runs, path):
    """Breaks against passes, at each contender's first seed."""
    frame = pd.DataFrame(runs).drop_duplicates(["model", "contender"])
    frame = frame[frame.contender != PEER_APGD]
    figure = Figure(figsize=(11, 6), layout="constrained")
    panels = figure.subplots(2, 3).flat
    for axes, (model, rows) in zip(panels, frame.groupby("model", sort=False), strict=False):
        correct = rows[rows.contender == PEER].curve.item()[0][1]
        for row in rows.itertuples():
            passes, left = zip(*row.curve, strict=True)
            style = "o" if row.contender == PEER else "-"
            axes.plot(passes, [correct - count for count in left], style, label=row.contender)
        most = correct - rows.survivors.min()
        axes.set(title=model, xscale="log", ylim=(0.6 * most, 1.03 * most))
        axes.grid(alpha=0.3)
    axes.legend(loc="lower right")
    figure.supxlabel("Passes")
    figure.supylabel("Examples broken")
    figure.savefig(path, dpi=80)
