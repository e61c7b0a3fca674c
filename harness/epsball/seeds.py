"""Seeds derived from what is being done, so that no draw depends on the order of work."""

import hashlib
import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


def derive(*parts: object) -> int:
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:7])


def generator(device: torch.device, *parts: object) -> torch.Generator:
    return torch.Generator(device).manual_seed(derive("own", *parts))


def portable(*parts: object) -> torch.Generator:
    """For draws that must be the same on any device, such as those that `verify` repeats."""
    return generator(torch.device("cpu"), *parts)


@contextmanager
def forked(device: torch.device, *parts: object) -> Iterator[None]:
    """Seeds the global generators of torch, numpy and Python, and restores them afterwards."""
    seed = derive("global", *parts)
    python, numpy = random.getstate(), np.random.get_state()
    gpus = [device] if device.type == "cuda" else []
    with torch.random.fork_rng(gpus):
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            with torch.cuda.device(gpu):
                torch.cuda.manual_seed(seed)
        random.seed(seed)
        np.random.seed(seed % 2**32)
        try:
            yield
        finally:
            random.setstate(python)
            np.random.set_state(numpy)


def fingerprint(device: torch.device) -> bytes:
    """Changes whenever one of the global generators is drawn from."""
    states = [torch.get_rng_state()]
    if device.type == "cuda":
        states.append(torch.cuda.get_rng_state(device))
    _, keys, position, *_ = np.random.get_state()
    others = repr((hash(random.getstate()), position)).encode() + np.asarray(keys).tobytes()
    return b"".join(state.numpy().tobytes() for state in states) + others
