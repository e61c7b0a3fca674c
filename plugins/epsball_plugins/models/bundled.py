"""The trained model that ships with epsball. Its recipe and weights lie beside this file."""

from dataclasses import dataclass
from pathlib import Path

import safetensors.torch
from torch import nn

from epsball import Model
from epsball_plugins.models.small import SmallCNN


@dataclass(frozen=True)
class MNISTRobust(Model):
    """A small CNN, trained on MNIST against PGD for Linf 0.3."""

    trained = True
    dataset = "mnist"
    clean_accuracy = 0.9912

    def build(self) -> nn.Module:
        model = SmallCNN(width=24, hidden=160).build()
        weights = Path(__file__).with_name("mnist_robust.safetensors")
        model.load_state_dict(safetensors.torch.load_file(weights))
        return model.eval()
