"""CIFAR-100, in the pickled batches that torchvision stores."""

from dataclasses import dataclass
from pathlib import Path

from epsball import Threat
from epsball_plugins.datasets.batches import batch_files, read_batch
from epsball_plugins.datasets.download import Remote
from epsball_plugins.datasets.stored import Arrays, Split, Stored, checked

ARCHIVE = Path("cifar-100-python.tar.gz")
NAMES = """
apple aquarium_fish baby bear beaver bed bee beetle bicycle bottle bowl boy bridge bus butterfly
camel can castle caterpillar cattle chair chimpanzee clock cloud cockroach couch crab crocodile cup
dinosaur dolphin elephant flatfish forest fox girl hamster house kangaroo keyboard lamp lawn_mower
leopard lion lizard lobster man maple_tree motorcycle mountain mouse mushroom oak_tree orange
orchid otter palm_tree pear pickup_truck pine_tree plain plate poppy porcupine possum rabbit
raccoon ray road rocket rose sea seal shark shrew skunk skyscraper snail snake spider squirrel
streetcar sunflower sweet_pepper table tank telephone television tiger tractor train trout tulip
turtle wardrobe whale willow_tree wolf woman worm
"""


@dataclass(frozen=True)
class CIFAR100(Stored):
    """Photographs of a hundred kinds of object, 3x32x32 (Krizhevsky 2009)."""

    classes = 100
    threats = Threat("Linf", "8/255"), Threat("L2", 0.5)
    title = "CIFAR-100"

    def class_names(self) -> list[str]:
        return [name.replace("_", " ") for name in NAMES.split()]

    def remotes(self, split: Split) -> list[Remote]:
        from torchvision.datasets import CIFAR100 as source

        return [Remote([source.url], source.tgz_md5, ARCHIVE)]

    def read(self, folder: Path, split: Split) -> Arrays | None:
        from torchvision.datasets import CIFAR100 as source

        name, md5s = f"cifar-100-python/{split}", dict(source.train_list + source.test_list)
        if (files := batch_files(folder, [name], ARCHIVE)) is None:
            return None
        return read_batch(checked(files[name], md5s[split]), b"fine_labels")
