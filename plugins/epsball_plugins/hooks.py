"""Registers the built-ins. Each is named by a string, so that listing them imports none."""

from epsball import hookimpl


def _within(package: str, places: dict[str, str]) -> dict[str, str]:
    return {name: f"epsball_plugins.{package}.{place}" for name, place in places.items()}


@hookimpl
def epsball_attacks() -> dict[str, str]:
    return _within(
        "attacks",
        {
            "fgsm": "pgd:FGSM",
            "bim": "pgd:BIM",
            "pgd": "pgd:PGD",
            "apgd-ce": "apgd:APGDCrossEntropy",
            "apgd-dlr": "apgd:APGDRatio",
            "apgd-t": "apgd:APGDTargeted",
            "fab": "fab:FAB",
            "fab-t": "fab:FABTargeted",
            "square": "square:Square",
        },
    )


@hookimpl
def epsball_suites() -> dict[str, str]:
    return _within(
        "suites",
        {
            "standard": "standard.suite:Standard",
            "autoattack": "autoattack:AutoAttack",
            "autoattack-rand": "autoattack:AutoAttackRandom",
        },
    )


@hookimpl
def epsball_datasets() -> dict[str, str]:
    return _within("datasets", {"mnist": "mnist:MNIST", "cifar10": "cifar10:CIFAR10"})


@hookimpl
def epsball_models() -> dict[str, str]:
    return _within(
        "models",
        {
            "mnist-robust": "bundled:MNISTRobust",
            "mlp": "small:MLP",
            "small-cnn": "small:SmallCNN",
            "madry-cnn": "small:MadryCNN",
            "preact-resnet18": "resnets:PreActResNet18",
            "wide-resnet": "resnets:WideResNet",
        },
    )


@hookimpl
def epsball_defenses() -> dict[str, str]:
    return _within(
        "defenses",
        {
            "standard": "standard:Standard",
            "pgd-at": "adversarial:PGDTraining",
            "fast-at": "adversarial:FastTraining",
        },
    )
