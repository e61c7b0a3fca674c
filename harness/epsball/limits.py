"""The most that epsball takes in. Each limit is above real use, and is checked before the work."""

import zipfile
from pathlib import Path
from typing import NamedTuple

from epsball.errors import EpsballError

MIB = 2**20


class Limit(NamedTuple):
    most: int
    unit: str

    def check(self, amount: int, subject: object) -> None:
        if amount > self.most:
            raise EpsballError(f"{subject} is past the limit of {self.most:,} {self.unit}.")

    def read(self, path: Path) -> bytes:
        """The file's content. A pipe or a device is read no further than the limit."""
        self.check(path.stat().st_size, path)
        content = bytearray()
        with path.open("rb") as file:
            while block := file.read(MIB):
                content += block
                self.check(len(content), path)
        return bytes(content)


IMAGE = Limit(2**26, "values in an image")
IMAGE_FILE = Limit(2**27, "pixels in an image file")
CLASSES = Limit(2**17, "classes")
SPEC = Limit(2**14, "characters in a name with its options")
NESTING = Limit(50, "colons in a name with its options")
RECIPE = Limit(MIB, "bytes in a recipe")
RECORD = Limit(256 * MIB, "bytes in a record")
TABLE = Limit(256 * MIB, "bytes in a table or a list")
FREE_UNPACKED, MOST_PACKING = 256 * MIB, 250
"""An archive may unpack to the first, or else to the second times its own size."""


def check_archive(archive: zipfile.ZipFile, path: Path) -> None:
    """Goes by the sizes that it declares, which a reader never exceeds."""
    size = path.stat().st_size
    limit = Limit(max(FREE_UNPACKED, MOST_PACKING * size), f"bytes from an archive of {size:,}")
    limit.check(sum(member.file_size for member in archive.infolist()), f"Unpacked, {path}")
