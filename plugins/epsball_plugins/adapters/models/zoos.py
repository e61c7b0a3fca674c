"""Models by name from timm, torchvision and RobustBench, each with its own preprocessing."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from torch import nn

from epsball import Count, EpsballError, Inputs, Model, require
from epsball_plugins.datasets.stored import data_folder

ZOO_FRAMINGS = {
    "Res256Crop224": Inputs(size=224, resize=256),
    "BicubicRes256Crop224": Inputs(size=224, resize=256, interpolation="bicubic"),
}


@dataclass(frozen=True)
class _Pretrained(Model):
    """With `classes`, it is a bare architecture for your own weights, and nothing is downloaded."""

    first_option: ClassVar[str] = "name"

    name: str
    classes: Count | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.classes is None:
            vars(self).update(trained=True, dataset="imagenet")


@dataclass(frozen=True)
class Timm(_Pretrained):
    """A model of timm, such as timm:resnet18.a1_in1k."""

    def build(self) -> nn.Module:
        create = require("timm", "timm").create_model
        model: nn.Module = create(self.name, pretrained=self.trained, num_classes=self.classes)
        return model

    def inputs(self, model: nn.Module) -> Inputs:
        config = require("timm.data", "timm").resolve_model_data_config(model)
        return _timm_inputs(config, mean=config["mean"], std=config["std"])


@dataclass(frozen=True)
class Torchvision(_Pretrained):
    """A classifier of torchvision, such as torchvision:resnet50,version=IMAGENET1K_V1."""

    version: str = "DEFAULT"

    def build(self) -> nn.Module:
        from torchvision.models import get_model

        bare = {"weights": None, "num_classes": self.classes}
        settings = {"weights": self._weights(), "progress": False} if self.trained else bare
        model: nn.Module = get_model(self.name, **settings)
        return model

    def inputs(self, model: nn.Module) -> Inputs:
        usual = self._weights().transforms()
        return Inputs(
            size=usual.crop_size[0],
            resize=usual.resize_size[0],
            interpolation=usual.interpolation.value,
            channels=3,
            mean=usual.mean,
            std=usual.std,
        )

    def _weights(self) -> Any:
        from torchvision.models import get_model_weights

        versions = get_model_weights(self.name).__members__
        if self.version not in versions:
            raise EpsballError(f"{self.name} has the versions {', '.join(versions)}.")
        return versions[self.version]


@dataclass(frozen=True)
class RobustBench(Model):
    """A model of RobustBench's zoo, such as robustbench:Wong2020Fast,data=cifar10,norm=Linf."""

    first_option: ClassVar[str] = "name"
    trained = True

    name: str
    data: Literal["cifar10", "cifar100", "imagenet"] = "cifar10"
    norm: Literal["Linf", "L2", "corruptions"] = "Linf"

    def __post_init__(self) -> None:
        super().__post_init__()
        vars(self).update(dataset=self.data)

    def build(self) -> nn.Module:
        self._entry()
        folder = data_folder() / "robustbench"
        model: nn.Module = _zoo().load_model(self.name, folder, self.data, self.norm)
        return model

    def inputs(self, model: nn.Module) -> Inputs | None:
        """The zoo's models hold their own normalisation."""
        if self.data != "imagenet":
            return None
        if (framing := self._entry().get("preprocessing")) in ZOO_FRAMINGS:
            return ZOO_FRAMINGS[framing]
        if framing is None:
            return _timm_inputs(getattr(model, "model", model).default_cfg)  # type: ignore[arg-type]
        raise EpsballError(
            f"{self.name} needs the preprocessing {framing}. Load it with RobustBench, and use "
            "epsball.compat.benchmark."
        )

    def _entry(self) -> dict[str, Any]:
        zoo = _zoo()
        models = zoo.all_models[zoo.BenchmarkDataset(self.data)].get(zoo.ThreatModel(self.norm), {})
        if self.name not in models:
            raise EpsballError(f"RobustBench has no {self.name!r} for {self.data} in {self.norm}.")
        return dict(models[self.name])


def _zoo() -> Any:
    unneeded = "pkg_resources", "autoattack", "autoattack.state"
    return require("robustbench.utils", "robustbench", unneeded)


def _timm_inputs(config: dict[str, Any], **normalisation: Any) -> Inputs:
    channels, size, _ = config["input_size"]
    return Inputs(
        size=size,
        resize=max(size, math.floor(size / config["crop_pct"])),
        interpolation=config["interpolation"],
        channels=channels,
        **normalisation,
    )
