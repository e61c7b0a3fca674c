"""The built-in data sets."""

PLUGINS = {
    "mnist": "mnist:MNIST",
    "cifar10": "cifar10:CIFAR10",
}
