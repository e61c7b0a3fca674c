"""`epsball.evaluate`."""

import os
from collections.abc import Callable, Sequence

import torch

from epsball.evaluation.progress import Progress
from epsball.evaluation.request import Request
from epsball.evaluation.result import Result
from epsball.methods import Attack, AttackFunction, Certifier, Suite
from epsball.workers.assembling import Workers

AttackSpec = str | Attack | AttackFunction


def evaluate(
    model: object,
    data: object = None,
    *,
    norm: str | None = None,
    eps: float | str | None = None,
    target: object = None,
    suite: str | Suite | None = None,
    attacks: Sequence[AttackSpec] | AttackSpec | None = None,
    certifier: Sequence[str | Certifier] | str | Certifier | None = None,
    defenses: object = None,
    detector: object = None,
    n: int | None = None,
    train_data: object = None,
    seed: int = 0,
    device: str | torch.device | None = None,
    batch_size: int | None = None,
    workers: Workers = None,
    out: str | os.PathLike[str] | None = None,
    weights: str | os.PathLike[str] | None = None,
    weights_key: str | None = None,
    trust_code: bool = False,
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
    output: str | int | None = None,
    threshold: float | None = None,
    clean_accuracy: float | None = None,
    shard_size: int | None = None,
    progress: Callable[[Progress], None] | None = None,
) -> Result:
    """Measures a classifier's clean accuracy, and its accuracy under attack.

    Args:
        model: An `nn.Module` from images in [0, 1] to logits, a registered name,
            `file.py:callable`, `package.module:callable`, a training run's folder, an `.onnx` or
            `.pt2` file, or a plain function from tensors or numpy arrays to scores or labels.
        data: A registered name, a pair (images, labels), a torch `Dataset`, or the path of an
            `.npz`, a CSV or a folder of class folders. It defaults to the data set
            that a registered model declares.
        norm: `Linf`, `L2`, `L1`, `L0`, `L0-pixels`, `patch` or `texture`. It defaults to the data
            set's track, and otherwise to `Linf`.
        eps: The budget in pixel units, such as `0.3` or `"8/255"`.
        target: The class that a break must reach: a number, `random`, `least-likely`, or a tensor
            with one for each example. The result then has a success rate and no robust accuracy.
        suite: The schedule of attacks; `standard` by default.
        attacks: Attacks to run in turn, in place of a suite.
        certifier: One or several, which add a proven lower bound.
        defenses: Transformations to put in front of the model, in the order that they act: names,
            `Transformation`s, or functions from images to images.
        detector: A name, a `Detector`, an earlier run's `result.detector`, or its saved file. A
            break must then pass it, and a rejected clean image is an error.
        n: Evaluate the first `n` examples; all by default.
        train_data: Other examples, for a method that prepares on some. By default the data set's
            training split, or else the examples beyond `n`.
        seed: Fixes every draw, the model's included.
        device: A GPU by default, where there is one.
        batch_size: The most images in one call of the model; by default it suits the model's size.
        workers: How many processes share the shards, each with its own GPU where there are
            several. `"torchrun"` joins the processes of that launcher, which must all call this.
        out: A folder for the record and the adversarial inputs. If it holds this run, the run
            resumes, or its stored result is returned.
        weights: A checkpoint to load into a named model.
        weights_key: Which entry of that checkpoint to load, when it holds several.
        trust_code: Open a `torch.export` archive, which can run code.
        mean: With `std`, the normalisation to put in front of the model.
        std: See `mean`.
        output: The key or position of the logits, when the model returns several things.
        threshold: For a model with one output, the value above which the class is 1.
        clean_accuracy: What the model is known to score. A run that is far from it stops.
        shard_size: How many examples are attacked together; by default it suits the image size.
        progress: Called a few times a second with a `Progress`.
    """
    return Request.of(locals()).fulfil(workers, progress)
