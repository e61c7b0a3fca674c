"""The built-in data sets."""

PLUGINS = {
    "mnist": "mnist:MNIST",
    "fashion-mnist": "mnist:FashionMNIST",
    "cifar10": "cifar10:CIFAR10",
    "cifar100": "cifar100:CIFAR100",
    "imagenet": "imagenet:ImageNet",
}
