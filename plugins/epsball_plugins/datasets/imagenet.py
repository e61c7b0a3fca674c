"""ImageNet, from a local folder of class folders."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from epsball import Dataset, EpsballError, Framing, Threat, folder_files
from epsball_plugins.datasets.stored import SAMPLES, Split, data_folder

USUAL = Framing(size=224, resize=256, channels=3)


@dataclass(frozen=True)
class ImageNet(Framing, Dataset):
    """The 1,000 classes of ILSVRC 2012, from a local folder (Russakovsky et al. 2015)."""

    classes = 1000
    threats = (Threat("Linf", "4/255"),)
    upright = False  # Published accuracies take the pixels as they are stored.
    first_option = "root"

    root: Path | None = None
    subset: Literal["robustbench"] | None = None
    """RobustBench's 5,000 validation images, in its order (Croce et al. 2021)."""

    def class_names(self) -> list[str]:
        from torchvision.models import ResNet50_Weights

        return list(ResNet50_Weights.DEFAULT.meta["categories"])

    def load(self, split: Split, n: int | None) -> object:
        root = (self.root or data_folder() / "imagenet").expanduser()
        folder = root / ("val" if split == "test" else "train")
        if not folder.is_dir():
            raise EpsballError(
                f"ImageNet is never downloaded, and there is no folder {folder}. Name the folder "
                f"that holds {folder.name}/n01440764 and the other classes: imagenet:root=FOLDER."
            )
        classes = (SAMPLES / "imagenet_classes.txt").read_text().split()
        if self.subset and split == "test":
            return self.following(USUAL).pictures(_listed(folder, classes)[:n])
        files = folder_files(folder, classes)
        if split == "test":  # The official order, in which the classes are shuffled.
            files.sort(key=lambda pair: pair[0].name)
        return self.following(USUAL).pictures(files)


def _listed(folder: Path, classes: list[str]) -> list[tuple[Path, int]]:
    lines = (SAMPLES / "imagenet_robustbench.txt").read_text().splitlines()
    return [
        (folder / classes[label] / f"ILSVRC2012_val_{number:08}.JPEG", label)
        for number, label in (map(int, line.split()) for line in lines)
    ]
