"""Batches of degraded patches and their originals."""

from rewarm.data.loader import Batch, DataLoader, Opening, Specs, opener
from rewarm.data.waifu2x.pair_images import list_images
from rewarm.data.waifu2x.patches import PatchMaker
from rewarm.model.job import Spec
from rewarm.model.sources.pairs import Pairs

TEST_SEED = 0


class PairLoader(DataLoader):
    def __init__(self, source: Pairs, opening: Opening) -> None:
        listing, testing = list_images(source), source.split == "test"
        entries = listing.test if testing else listing.train
        self.source, self.batch, self.size = source, source.batch, len(entries) * source.patches * source.rounds
        self.maker = PatchMaker(source, entries, TEST_SEED if testing else opening.seed)

    def specs(self) -> list[Specs]:
        source = self.source
        sides = (
            source.crop // (source.degradation.scale if source.small_input else 1),
            source.crop - 2 * source.border,
        )
        shapes = ((self.batch, source.channels, side, side) for side in sides)
        return [dict(zip(source.outputs, map(Spec, shapes), strict=True))]

    def at(self, index: int) -> Batch:
        return dict(zip(self.source.outputs, self.maker.pairs(index), strict=True))

    def close(self) -> None:
        self.maker.sheet.cache_clear()


opener.register(Pairs, PairLoader)
