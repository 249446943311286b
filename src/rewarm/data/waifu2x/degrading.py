"""What is done to an image to make training pairs. Images are H x W x 3 uint8."""

import io
from collections.abc import Callable

import numpy as np
from PIL import Image

from rewarm.model.sources.pairs import Degradation, Variation

MARGIN = 8  # pixels at the edge, where resampling and JPEG behave differently

Window = Callable[[np.ndarray], np.ndarray]


def _cubic(b: float, c: float) -> Window:
    """Mitchell and Netravali's family."""
    near = (12 - 9 * b - 6 * c, -18 + 12 * b + 6 * c, 0, 6 - 2 * b)
    far = (-b - 6 * c, 6 * b + 30 * c, -12 * b - 48 * c, 8 * b + 24 * c)
    return lambda x: np.where(x < 1, np.polyval(near, x), np.polyval(far, x))


def _blackman(x: np.ndarray) -> np.ndarray:
    return 0.42 + 0.5 * np.cos(np.pi * x) + 0.08 * np.cos(2 * np.pi * x)


def _bessel(x: np.ndarray) -> np.ndarray:
    from scipy.special import j1

    return _blackman(x / 3.2383) * j1(np.pi * np.maximum(x, 1e-9)) / np.maximum(x, 1e-9)


# GraphicsMagick's names, each with its support and its weight at a distance.
FILTERS: dict[str, tuple[float, Window]] = {
    "Point": (0.0, np.ones_like),
    "Box": (0.5, np.ones_like),
    "Triangle": (1.0, lambda x: 1 - x),
    "Hermite": (1.0, lambda x: (2 * x - 3) * x * x + 1),
    "Hanning": (1.0, lambda x: 0.5 + 0.5 * np.cos(np.pi * x)),
    "Hamming": (1.0, lambda x: 0.54 + 0.46 * np.cos(np.pi * x)),
    "Blackman": (1.0, _blackman),
    "Gaussian": (1.25, lambda x: np.exp(-2 * x * x)),
    "Quadratic": (1.5, lambda x: np.where(x < 0.5, 0.75 - x * x, 0.5 * (x - 1.5) ** 2)),
    "Cubic": (2.0, _cubic(1, 0)),
    "Catrom": (2.0, _cubic(0, 0.5)),
    "Mitchell": (2.0, _cubic(1 / 3, 1 / 3)),
    "Lanczos": (3.0, lambda x: np.sinc(x) * np.sinc(x / 3)),
    "Bessel": (3.2383, _bessel),
    "Sinc": (4.0, lambda x: np.sinc(x) * _blackman(x / 4)),
}


def to_bytes(pixels: np.ndarray) -> np.ndarray:
    return np.rint(pixels).clip(0, 255).astype(np.uint8)


def shrink(pixels: np.ndarray, factor: int, name: str, blur: float = 1.0) -> np.ndarray:
    """Resample by 1 / `factor`. Near an edge, the taps that fall inside share the whole weight."""
    support, window = FILTERS[name]
    reach = int(support * blur * factor) + 1
    places = np.arange(-reach, factor + reach)
    distance = np.abs(places + 0.5 - factor / 2) / (factor * blur)
    weights = np.where(distance <= support, window(distance), 0).astype(np.float32)
    if weights.sum() <= 0:
        weights = (places == factor // 2).astype(np.float32)
    result = pixels
    for _ in range(2):
        count = len(result) // factor
        padded, inside = np.pad(result, ((reach, reach), (0, 0), (0, 0))), np.pad(np.ones(len(result), "f4"), reach)
        taps = [(weight, slice(at, at + count * factor, factor)) for at, weight in enumerate(weights) if weight]
        total = np.sum([weight * inside[rows] for weight, rows in taps], axis=0)
        result = (sum(weight * padded[rows] for weight, rows in taps) / total[:, None, None]).swapaxes(0, 1)
    return to_bytes(result)


def enlarge(pixels: np.ndarray, factor: int) -> np.ndarray:
    return pixels.repeat(factor, 0).repeat(factor, 1)


def turned(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """One of the eight flips and transposes."""
    pixels = pixels[:: -1 if orientation & 1 else 1, :: -1 if orientation & 2 else 1]
    return pixels.swapaxes(0, 1) if orientation & 4 else pixels


def qualities(degradation: Degradation, random: np.random.Generator) -> list[int]:
    """The JPEG qualities to compress with, in turn. Noisy art has often been saved two or three times."""

    def between(low: int, high: int) -> int:
        return int(random.integers(low, high, endpoint=True))

    if degradation.noise_level == 0:
        return [between(85, 95)]
    if degradation.style == "photo":
        return [between(37, 70)]
    if degradation.noise_level == 1:
        return [between(65, 85)]
    draw = random.random()
    if draw > 0.4:
        return [between(27, 70)]
    if draw > 0.1:
        first = between(37, 70)
        return [first, first - between(5, 10)]
    first = between(52, 70)
    return [first, first - between(5, 15), first - between(15, 25)]


def compressed(pixels: np.ndarray, degradation: Degradation, random: np.random.Generator) -> np.ndarray:
    subsampling = "4:2:0" if random.random() < degradation.subsampling_rate else "4:4:4"
    for quality in qualities(degradation, random):
        file = io.BytesIO()
        Image.fromarray(np.ascontiguousarray(pixels)).save(file, "JPEG", quality=quality, subsampling=subsampling)
        pixels = np.asarray(Image.open(file))
    return pixels


def varied(pixels: np.ndarray, variation: Variation, random: np.random.Generator) -> np.ndarray:
    if random.random() < variation.blur_rate:
        radius = int(random.choice(variation.blur_sizes)) // 2
        pixels = to_bytes(_blurred(pixels, random.uniform(*variation.blur_deviation), radius))
    if random.random() < variation.colour_rate:
        # Stretch the colours along their principal axes.
        axes = np.linalg.eigh(np.cov(pixels.reshape(-1, 3), rowvar=False))[1]
        pixels = to_bytes(pixels @ (axes * random.uniform(1 / 1.1, 1.1, 3) @ axes.T))
    if random.random() < variation.overlay_rate:
        share, orientation = random.random(), int(random.integers(8 if len(pixels) == pixels.shape[1] else 4))
        pixels = to_bytes(share * turned(pixels, orientation) + (1 - share) * pixels)
    if random.random() < variation.sharpen_rate:
        detail = pixels - _blurred(pixels, random.uniform(0.5, 1.5), None)
        strong = 2 * np.abs(detail) >= 255 * random.uniform(0, 0.05)
        pixels = to_bytes(pixels + random.uniform(0.1, 0.9) * detail * strong)
    return pixels


def _blurred(pixels: np.ndarray, deviation: float, radius: int | None) -> np.ndarray:
    from scipy.ndimage import gaussian_filter

    return gaussian_filter(pixels.astype(np.float32), deviation, radius=radius, axes=(0, 1))
