"""The built-in models."""

PLUGINS = {
    "mnist-robust": "bundled:MNISTRobust",
    "mlp": "small:MLP",
    "small-cnn": "small:SmallCNN",
    "compact-cnn": "small:CompactCNN",
    "madry-cnn": "small:MadryCNN",
    "preact-resnet18": "resnets:PreActResNet18",
    "wide-resnet": "resnets:WideResNet",
}
