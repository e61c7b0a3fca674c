"""Saves a prop's artwork, and some of the scenes that it broke."""

import io
from pathlib import Path

from torch import Tensor
from torch.nn.functional import interpolate, pad

from epsball.records.files import write_atomically

COLUMNS, MOST_SCENES = 8, 32
SCENE_SIDE = 128


def save_pictures(folder: Path, name: str, artwork: Tensor, scenes: Tensor) -> None:
    """The artwork keeps its own pixels, so that the file is exactly what was scored."""
    _save(folder / f"{name}.png", artwork)
    if len(scenes := scenes[:MOST_SCENES]):
        larger = interpolate(scenes, scale_factor=max(1, SCENE_SIDE // max(scenes.shape[2:])))
        columns = min(COLUMNS, len(scenes))
        tiles = pad(larger, (2, 2, 2, 2, 0, 0, 0, -len(scenes) % columns), value=1)
        grid = tiles.unflatten(0, (-1, columns)).permute(2, 0, 3, 1, 4)
        _save(folder / "scenes.png", grid.flatten(3, 4).flatten(1, 2))


def _save(path: Path, image: Tensor) -> None:
    from matplotlib.image import imsave

    colour = image if len(image) == 3 else image.mean(0).expand(3, -1, -1)
    levels = (colour * 255).round().byte().permute(1, 2, 0).contiguous()
    imsave(content := io.BytesIO(), levels.cpu().numpy(), format="png")
    write_atomically(path, content.getvalue())
