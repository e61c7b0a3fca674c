"""ImageNet, from a local folder of class folders."""

from dataclasses import dataclass
from pathlib import Path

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

    def load(self, split: Split, n: int | None) -> object:
        root = (self.root or data_folder() / "imagenet").expanduser()
        folder = root / ("val" if split == "test" else "train")
        if not folder.is_dir():
            raise EpsballError(
                f"ImageNet is never downloaded, and there is no folder {folder}. Name the folder "
                f"that holds {folder.name}/n01440764 and the other classes: imagenet:root=FOLDER."
            )
        files = folder_files(folder, (SAMPLES / "imagenet_classes.txt").read_text().split())
        if split == "test":  # The official order, in which the classes are shuffled.
            files.sort(key=lambda pair: pair[0].name)
        return self.following(USUAL).pictures(files)
