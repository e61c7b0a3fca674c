"""The benchmark's definitions, for one image of shape (height, width, channels) at a time.

Each takes the image, the constants of one severity, and the generator that ours draws from.
"""

import colorsys
import io
import math

import numpy as np
import torch
from PIL import Image
from scipy import ndimage, stats


def uniform(generator, *shape, low=0, high=1):
    return low + (high - low) * torch.rand(shape, generator=generator).double().numpy()


def each_value(source, x, generator):
    return source(np.roll(x.shape, 1).tolist(), generator=generator).numpy().transpose(1, 2, 0)


def gaussian_noise(x, deviation, generator):
    return x + deviation * each_value(torch.randn, x, generator)


def shot_noise(x, photons, generator):
    return stats.poisson.ppf(each_value(torch.rand, x, generator), x * photons) / photons


def impulse_noise(x, share, generator):
    draws = each_value(torch.rand, x, generator)
    return np.where(draws < share / 2, 0, np.where(draws > 1 - share / 2, 1, x))


def defocus_blur(x, constants, generator):
    radius, sigma = constants
    line = np.arange(-max(8, radius), max(8, radius) + 1)
    disc = np.hypot(line, line[:, None]) <= radius
    taps = stats.norm.pdf(np.arange(-2, 3) if radius > 8 else np.arange(-1, 2), scale=sigma)
    soft = np.outer(taps, taps) / taps.sum() ** 2
    kernel = ndimage.correlate(disc / disc.sum(), soft, mode="mirror")
    return np.dstack([ndimage.correlate(c, kernel, mode="mirror") for c in x.transpose(2, 0, 1)])


def glass_blur(x, constants, generator):
    sigma, reach, passes = constants
    x = ndimage.gaussian_filter(x, (sigma, sigma, 0), mode="nearest")
    visited = np.mgrid[len(x) - reach : reach : -1, x.shape[1] - reach : reach : -1].reshape(2, -1)
    for _ in range(passes):
        steps = uniform(generator, visited.shape[1], 2, high=2 * reach).astype(int) - reach
        for (row, column), (across, down) in zip(visited.T.tolist(), steps.tolist(), strict=True):
            x[row, column] = x[row + down, column + across]
    return ndimage.gaussian_filter(x, (sigma, sigma, 0), mode="nearest")


def motion_blur(x, constants, generator, low=-45):
    radius, sigma = constants
    angle = math.radians(uniform(generator, low=low, high=low + 90))
    weights = stats.norm.pdf(np.arange(2 * radius + 1), scale=sigma)
    total = np.zeros_like(x)
    for step, weight in enumerate(weights / weights.sum()):
        rows = np.arange(len(x)) + round(step * math.sin(angle))
        columns = np.arange(x.shape[1]) + round(step * math.cos(angle))
        total += weight * x.take(rows, 0, mode="clip").take(columns, 1, mode="clip")
    return total


def middle(x, height, width):
    return x[(len(x) - height) // 2 :, (x.shape[1] - width) // 2 :][:height, :width]


def enlarged(x, factor):
    part = middle(x, *(math.ceil(side / factor) for side in x.shape[:2]))
    return middle(ndimage.zoom(part, (factor, factor, 1), order=1, mode="nearest"), *x.shape[:2])


def zoom_blur(x, constants, generator):
    return np.mean([x, *(enlarged(x, factor) for factor in np.arange(1, *constants))], 0)


def snow(x, constants, generator):
    mean, deviation, size, threshold, radius, sigma, kept = constants
    flakes = enlarged(mean + deviation * each_value(torch.randn, x[..., :1], generator), size)
    flakes = np.where(flakes < threshold, 0, flakes.clip(0, 1))
    flakes = motion_blur(flakes, (radius, sigma), generator, low=-135)
    grey = x @ [[0.299], [0.587], [0.114]] if x.shape[2] == 3 else x
    return kept * x + (1 - kept) * np.maximum(x, 1.5 * grey + 0.5) + flakes + flakes[::-1, ::-1]


def fog(x, constants, generator):
    weight, decay = constants
    size = 2 ** math.ceil(math.log2(max(x.shape[:2])))
    field, half, roughness = np.zeros((size, size)), size // 2, 1
    square, diamond = [(1, 1), (1, -1), (-1, 1), (-1, -1)], [(1, 0), (-1, 0), (0, 1), (0, -1)]
    while half:
        for top, left, around in ((half, half, square), (0, half, diamond), (half, 0, diamond)):
            i, j = np.ogrid[top : size : 2 * half, left : size : 2 * half]
            near = sum(field[(i + a * half) % size, (j + b * half) % size] for a, b in around)
            field[i, j] = near / 4 + roughness**2 * uniform(generator, *near.shape, low=-1)
        half, roughness = half // 2, roughness / decay
    field = (field - field.min()) / np.ptp(field)
    return (x + weight * field[: len(x), : x.shape[1], None]) * x.max() / (x.max() + weight)


def brightness(x, gain, generator):
    if x.shape[2] == 1:
        return x + gain
    colours = (colorsys.rgb_to_hsv(*pixel) for pixel in x.reshape(-1, 3).tolist())
    return np.reshape([colorsys.hsv_to_rgb(h, s, min(1, v + gain)) for h, s, v in colours], x.shape)


def contrast(x, factor, generator):
    return (x - x.mean((0, 1))) * factor + x.mean((0, 1))


def elastic_transform(x, constants, generator):
    """`constants` are in pixels."""
    (size, sigma, jitter), (height, width, _) = constants, x.shape
    arm = min(height, width) // 3
    before = np.array([(arm, arm), (arm, -arm), (-arm, -arm)]) + np.array([width, height]) // 2
    after = before + uniform(generator, 3, 2, low=-jitter, high=jitter)
    forward = np.c_[after, np.ones(3)].T @ np.linalg.inv(np.c_[before, np.ones(3)].T)
    back = np.linalg.inv(forward)[np.ix_([1, 0, 2], [1, 0, 2])]
    across, down = (
        size * ndimage.gaussian_filter(noise, sigma, mode="reflect", truncate=3)
        for noise in uniform(generator, 2, height, width, low=-1)
    )
    places = np.indices((height, width)) + np.array([down, across])
    back[2] = 0, 0, 1
    warped = (
        ndimage.affine_transform(c, back, order=1, mode="mirror") for c in x.transpose(2, 0, 1)
    )
    return np.dstack([ndimage.map_coordinates(c, places, order=1, mode="reflect") for c in warped])


def picture(x):
    return Image.fromarray((255 * x).round().astype(np.uint8).squeeze())


def pixelate(x, scale, generator):
    image = picture(x)
    small = image.resize([int(side * scale) for side in image.size], Image.Resampling.BOX)
    return np.atleast_3d(small.resize(image.size, Image.Resampling.BOX)) / 255


def jpeg_compression(x, quality, generator):
    picture(x).save(file := io.BytesIO(), "JPEG", quality=quality)
    return np.atleast_3d(Image.open(file)) / 255
