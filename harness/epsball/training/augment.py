"""Random shifts, flips and cut-outs, drawn for each image and applied to the batch at once."""

import torch
from torch import Tensor, nn


def augment(
    x: Tensor, generator: torch.Generator, *, shift: int = 0, flip: bool = False, cutout: int = 0
) -> Tensor:
    """Moves each image by up to `shift` pixels, mirrors half, and blacks out a square."""
    if not (shift or flip or cutout):
        return x
    n, channels, height, width = x.shape
    rows = torch.arange(height, device=x.device).view(1, 1, -1, 1)
    columns = torch.arange(width, device=x.device).view(1, 1, 1, -1)

    def draw(choices: int) -> Tensor:
        return torch.randint(choices, (n, 1, 1, 1), generator=generator, device=x.device)

    if shift:
        x = nn.functional.pad(x, [shift] * 4)
        x = x.gather(2, (rows + draw(2 * shift + 1)).expand(n, channels, -1, x.shape[3]))
        x = x.gather(3, (columns + draw(2 * shift + 1)).expand(n, channels, height, -1))
    if flip:
        x = torch.where(draw(2).bool(), x.flip(3), x)
    if cutout:
        down, across = rows - draw(height) + cutout // 2, columns - draw(width) + cutout // 2
        x = x.masked_fill((down >= 0) & (down < cutout) & (across >= 0) & (across < cutout), 0)
    return x
