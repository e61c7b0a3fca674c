"""A model, data and attacks that fail on cue, for runs in this process and in others."""

import os
import signal
from pathlib import Path

import numpy as np
import torch

from specimens import convolutional, labelled, signed_step

N, SHARD = 24, 4


def network():
    return convolutional()


def data():
    return labelled(network(), N)


def write_data(folder):
    x, y = data()
    np.savez(folder / "data.npz", images=x.numpy(), labels=y.numpy())
    return folder / "data.npz"


def noisy_step(model, x, y, threat):
    """Its result depends on the global generator, and so on how each shard is seeded."""
    start = (x + threat.eps * torch.rand_like(x)).clamp(0, 1)
    return threat.project(x, signed_step(model, start, y, threat))


def troubled(model, x, y, threat):
    """`noisy_step`, unless the file that TROUBLE names asks for a failure in the third shard."""
    cue = Path(os.environ.get("TROUBLE", "absent"))
    if cue.exists() and x[0].equal(data()[0][2 * SHARD]):
        if cue.read_text() == "raise":
            raise ValueError("on cue")
        signal.raise_signal(getattr(signal, cue.read_text()))
    return noisy_step(model, x, y, threat)


def same(first, second):
    return (
        first.record.verdicts == second.record.verdicts
        and first.adversarial.equal(second.adversarial)
        and first.record.success == second.record.success
    )
