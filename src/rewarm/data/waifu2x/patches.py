"""Batches of training pairs, each a function of the seed and its number."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rewarm.data.loader import random_for
from rewarm.data.waifu2x.degrading import MARGIN, compressed, enlarge, shrink, to_bytes, turned, varied
from rewarm.data.waifu2x.pair_images import PairImage, smallest_side
from rewarm.files.images import DecodedImage, open_image
from rewarm.model.sources.pairs import Pairs
from rewarm.model.tasks.upscaling import LUMA, standardised

SHEET_BYTES = 2**27  # for the degraded regions held at once, whatever the number of images
ROUNDS, GROUPS, SHEETS = range(3)  # separate streams of random numbers


@dataclass(frozen=True)
class Sheet:
    """One region of an image: the original, the input with and without noise, and the patches chosen.

    `corners` count the original's pixels, and `noisy` says which input each patch takes.
    """

    original: np.ndarray
    inputs: tuple[np.ndarray, np.ndarray]
    corners: np.ndarray
    noisy: np.ndarray


def opaque(image: DecodedImage, background: int) -> np.ndarray:
    if not image.has_alpha:
        return image.plain(3)
    opacity = image.pixels[..., -1:] / np.float32(np.iinfo(image.pixels.dtype).max)
    return to_bytes(image.plain(3) * opacity + background * (1 - opacity))


class PatchMaker:
    """Patches are shuffled within groups of images whose sheets fit `SHEET_BYTES`."""

    def __init__(self, source: Pairs, entries: Sequence[PairImage], seed: int) -> None:
        self.source, self.entries, self.seed = source, entries, seed
        self.region = max(source.region, smallest_side(source))
        self.group_size = max(SHEET_BYTES // (9 * self.region**2), 1)
        self.per_pass = max(len(entries) * source.patches // source.batch, 1)
        # Room for a batch that straddles two groups.
        self.sheet = functools.lru_cache(self.group_size + source.batch)(self.make_sheet)
        self.order = functools.lru_cache(4)(self.make_order)

    def pairs(self, number: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the inputs and targets of a batch, N x C x H x W in 0..1."""
        source = self.source
        sweep, place = divmod(number, self.per_pass)
        found = []
        for row in range(source.batch):
            index = (place * source.batch + row) % (len(self.entries) * source.patches)
            group, index = divmod(index, self.group_size * source.patches)
            image, patch = divmod(int(self.order(sweep, group)[index]), source.patches)
            found.append(self.cut(self.sheet(sweep // source.passes, image), patch))
        inputs, targets = (self.planes(np.stack(side)) for side in zip(*found, strict=True))
        targets = targets.round() if source.binary_target else targets
        return standardised(inputs) if source.standardise else inputs, targets

    def make_order(self, sweep: int, group: int) -> np.ndarray:
        """Return image * patches + patch for each place in a group."""
        shuffled = random_for(self.seed, ROUNDS, sweep).permutation(len(self.entries))
        images = shuffled[group * self.group_size : (group + 1) * self.group_size]
        items = images[:, None] * self.source.patches + np.arange(self.source.patches)
        return random_for(self.seed, GROUPS, sweep, group).permutation(items.ravel())

    def cut(self, sheet: Sheet, patch: int) -> tuple[np.ndarray, np.ndarray]:
        crop, border = self.source.crop, self.source.border
        given = sheet.inputs[sheet.noisy[patch]]
        factor = len(sheet.original) // len(given)
        top, left = sheet.corners[patch]
        given = given[top // factor : (top + crop) // factor, left // factor : (left + crop) // factor]
        target = sheet.original[top + border : top + crop - border, left + border : left + crop - border]
        turn = patch % 8 * self.source.flips
        return turned(given, turn), turned(target, turn)

    def planes(self, patches: np.ndarray) -> np.ndarray:
        values = patches / np.float32(255)
        values = values @ np.array(LUMA, np.float32)[:, None] if self.source.channels == 1 else values
        return np.ascontiguousarray(values.transpose(0, 3, 1, 2))

    def make_sheet(self, cycle: int, image: int) -> Sheet:
        source, degradation, entry = self.source, self.source.degradation, self.entries[image]
        random = random_for(self.seed, SHEETS, cycle, image)
        if entry.input:
            original, given = self.paired_regions(entry.path, entry.input, random)
            corners = self.chosen_corners(original, degradation.scale, random)
            return Sheet(original, (given, given), corners, np.zeros(source.patches, int))
        clean = original = self.chosen_region(entry, random)
        if degradation.scale > 1:
            name = str(random.choice(entry.filters or degradation.filters))
            clean = shrink(original, degradation.scale, name, random.uniform(*degradation.blur))
            clean = clean if source.small_input else enlarge(clean, degradation.scale)
        noisy = clean if degradation.noise_level is None else compressed(clean, degradation, random)
        corners = self.chosen_corners(original, len(original) // len(clean), random)
        takes_noise = (random.random(source.patches) < degradation.noisy_rate).astype(int)
        return Sheet(original, (clean, noisy), corners, takes_noise)

    def paired_regions(self, target: Path, given: Path, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        scale, background = self.source.degradation.scale, 255 * int(random.integers(2))
        large, small = (opaque(open_image(each), background) for each in (target, given))
        height, width = (min(size, self.region // scale) // 2 * 2 for size in small.shape[:2])
        top, left = random.integers(np.subtract(small.shape[:2], (height, width)), endpoint=True)
        large = large[top * scale : (top + height) * scale, left * scale : (left + width) * scale]
        return large.copy(), small[top : top + height, left : left + width].copy()

    def chosen_region(self, entry: PairImage, random: np.random.Generator) -> np.ndarray:
        source, image = self.source, open_image(entry.path)
        pixels = opaque(image, 255 * int(random.integers(2))) if image.has_alpha else image.plain(3)
        # Pixel art, listed with the box filter alone, must keep its pixel grid.
        grid = 2 if entry.filters == ("Box",) else 1
        can_halve = grid == 1 and min(pixels.shape[:2]) >= 2 * smallest_side(source)
        factor = 2 if can_halve and random.random() < source.variation.half_rate else 1
        unit = 2 * source.degradation.scale * factor
        # Leaving a pixel over lets even a small image fall on the shrinking grid in every phase.
        height, width = (min(size - 1, self.region * factor) // unit * unit for size in pixels.shape[:2])
        top, left = random.integers(np.subtract(pixels.shape[:2], (height, width)), endpoint=True) // grid * grid
        pixels = pixels[top : top + height, left : left + width].copy()
        if factor > 1:
            pixels = shrink(pixels, factor, str(random.choice(source.degradation.filters)))
        return varied(pixels, source.variation, random)

    def chosen_corners(self, original: np.ndarray, step: int, random: np.random.Generator) -> np.ndarray:
        """Detail is what halving the resolution loses."""
        source, margin = self.source, MARGIN * step
        room = (np.array(original.shape[:2]) - source.crop - 2 * margin) // step
        tries = margin + step * random.integers(room, size=(source.patches, source.detail_tries, 2), endpoint=True)
        lost = original.astype(np.int32) - enlarge(shrink(original, 2, "Box"), 2)
        sums = np.pad((lost * lost).sum(2).cumsum(0).cumsum(1), ((1, 0), (1, 0)))
        (top, left), (bottom, right) = (np.moveaxis(tries + shift, 2, 0) for shift in (0, source.crop))
        detail = sums[bottom, right] - sums[top, right] - sums[bottom, left] + sums[top, left]
        chosen = np.where(random.random(source.patches) < source.detail_rate, detail.argmax(1), 0)
        return tries[np.arange(source.patches), chosen]
