"""The recipe for training a Torch7 network: waifu2x's, on pairs made from images or on given arrays."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from rewarm.errors import ModelError, TrainingError
from rewarm.formats.torch7.losses import Criterion
from rewarm.formats.torch7.network import INPUT, translate
from rewarm.formats.torch7.settings import Settings
from rewarm.formats.torch7.weights import Weights
from rewarm.model.graph import Graph
from rewarm.model.ops.losses import Accuracy
from rewarm.model.ops.pointwise import Affine
from rewarm.model.optimizers import Adam, Update
from rewarm.model.recipe import MEAN_OUTPUTS, Goal, Recipe, Stage, Test
from rewarm.model.record import Shape
from rewarm.model.schedules import Fixed, Inverse, Shifted
from rewarm.model.sources.base import Source, Supplied
from rewarm.model.sources.pairs import Degradation, Pairs, Variation
from rewarm.model.tasks.upscaling import ImageFidelity, UpscaleGeometry, Upscaling, geometry_of, output_side

TARGET = "target"
SEED = 11
USUAL_CROP = 48
SMALLEST_TARGET = 32


@dataclass(frozen=True)
class Trainer:
    """`graph` is the one for prediction. `task` is None unless the network is one of waifu2x's."""

    weights: Weights
    graph: Graph
    task: Upscaling | None
    settings: Settings

    @property
    def file(self) -> str:
        return self.weights.network.file

    def on_arrays(self, arrays: Mapping[str, Shape]) -> Recipe:
        names = (*self.graph.inputs, TARGET)
        if not all(arrays.get(name) for name in names):
            raise TrainingError(f"{self.file} trains on the arrays {names}, not {tuple(arrays)}. Use these keys.")
        rows = arrays[TARGET][0]
        batch = min(self.settings.batch_size, rows)
        shapes = {name: (batch, *arrays[name][1:]) for name in names}
        source = Supplied(names, batch)
        steps = max(rows // batch, 1)
        stage = self.stage(shapes, source, source, steps)
        # With nothing held back, one test at the end tells all that there is to tell.
        return Recipe((replace(stage, test_every=0, snapshot_every=0, goal=None),), seed=SEED)

    def on_images(self, path: Path, is_trained: bool) -> tuple[Recipe, list[str]]:
        """Return the recipe, and what the user should be told about it."""
        from rewarm.data.waifu2x.pair_images import list_images, smallest_side

        geometry = geometry_of(self.graph)
        if geometry is None:
            raise TrainingError(
                f"{self.file} does not map images to images, so it cannot learn from a folder of them. "
                f"Pass data= as arrays under the keys {INPUT!r} and {TARGET!r}."
            )
        settings, source = self.settings, self.pairs(path, geometry)
        listing = list_images(source)
        source = replace(source, batch=min(source.batch, len(listing.train) * source.patches))
        gentler = replace(source.variation, colour_rate=0.0, overlay_rate=0.0)
        # Each region of a held-back image gives 16 patches, so that the test sees many degradations.
        patches = min(16, settings.validation_crops)
        test = replace(source, split="test", variation=gentler, patches=patches, passes=1)
        test = replace(test, rounds=settings.validation_crops // patches)
        test = replace(test, batch=min(source.batch, len(listing.test) * patches))
        tile, side = source.crop // geometry.scale, source.crop - 2 * geometry.border
        shapes: dict[str, Shape] = {
            name: (source.batch, geometry.channels, size, size) for name, size in ((INPUT, tile), (TARGET, side))
        }
        steps = len(listing.train) * source.patches // source.batch
        stage = self.stage(shapes, source, test, steps)
        notes = [f"{describe(source)}: {len(listing.train)} images to learn from, {len(listing.test)} held back."]
        if listing.too_small:
            notes.append(f"{listing.too_small} image(s) under {smallest_side(source)} pixels a side are left out.")
        # A model that is good already stays the best until training beats it.
        return Recipe((replace(stage, test_at_start=is_trained),), seed=SEED), notes

    def stage(self, shapes: dict[str, Shape], source: Source, test: Source, steps: int) -> Stage:
        """`steps` make one pass over the data, and a test follows each."""
        settings, batch = self.settings, shapes[TARGET][0]
        if settings.resume_epoch > settings.epoch:
            raise TrainingError(
                f"resume_epoch {settings.resume_epoch} is past the last, {settings.epoch}. Raise epoch."
            )
        graph = self.training_graph(shapes)
        test_shapes = {name: (getattr(test, "batch", batch), *shape[1:]) for name, shape in shapes.items()}
        test_graph = self.test_graph(test_shapes)
        is_image = "mse" in test_graph.outputs
        epoch = steps * settings.inner_epoch
        decay = Inverse(settings.learning_rate, settings.learning_rate_decay * batch)
        return Stage(
            "train",
            graph,
            (source,),
            graph.trainable(),
            Update(Adam()),
            Shifted(decay, epoch * (settings.resume_epoch - 1)),
            steps=epoch * (settings.epoch - settings.resume_epoch + 1),
            momentum=Fixed(0.9),
            tests=(Test(test_graph, (test,), 0, ImageFidelity() if is_image else MEAN_OUTPUTS),),
            test_every=steps,
            report_every=min(steps, 50),
            snapshot_every=steps,
            snapshot_kept_every=10 * epoch,
            goal=Goal("psnr", True) if is_image and settings.update_criterion == "mse" else Goal("loss", False),
        )

    def loss_name(self, shapes: Mapping[str, Shape]) -> str:
        if self.settings.loss:
            return self.settings.loss
        builder, outputs = translate(self.weights, without_target(shapes), training=True)
        if self.task:
            return "aux_huber" if len(outputs) > 1 else "huber"
        scores = builder.shapes[builder.names[outputs[0]]]
        has_labels = len(scores) > 1 and scores[1] > 1 and math.prod(scores) == scores[1] * math.prod(shapes[TARGET])
        return "nll" if has_labels else "squared"

    def training_graph(self, shapes: Mapping[str, Shape]) -> Graph:
        builder, outputs = translate(self.weights, without_target(shapes), training=True)
        criterion = Criterion(builder, builder.input(TARGET, shapes[TARGET]))
        builder.losses += criterion.losses(self.loss_name(shapes), [builder.names[name] for name in outputs])
        return builder.finish(())

    def test_graph(self, shapes: Mapping[str, Shape]) -> Graph:
        builder, outputs = translate(self.weights, without_target(shapes))
        criterion = Criterion(builder, builder.input(TARGET, shapes[TARGET]))
        name, output = self.loss_name(shapes), builder.names[outputs[0]]
        [loss] = criterion.losses(name, [output])
        scores = {"loss": criterion.apply(Affine(loss.reported_weight), loss.reported)}
        if name == "nll":
            scores["accuracy"] = criterion.apply(Accuracy(), output, TARGET)
        elif self.task or name != "squared":
            scores["mse"] = criterion.mse(output).reported
        builder.names.update(scores)
        return builder.finish(scores)

    def pairs(self, path: Path, geometry: UpscaleGeometry) -> Pairs:
        settings = self.settings
        variation = Variation(
            settings.random_half_rate,
            settings.random_blur_rate,
            settings.random_color_noise_rate,
            settings.random_overlay_rate,
            settings.random_unsharp_mask_rate,
            settings.sizes("random_blur_size"),
            settings.bounds("random_blur_sigma"),
        )
        crop = self.crop(geometry)
        return Pairs(
            str(path.absolute()),
            "train",
            (INPUT, TARGET),
            settings.batch_size,
            crop,
            geometry.border,
            geometry.channels,
            small_input=geometry.scale > 1,
            degradation=self.degradation(geometry),
            variation=variation,
            patches=settings.patches,
            passes=settings.inner_epoch,
            region=max(settings.max_size, 2 * crop),
            detail_rate=settings.active_cropping_rate,
            detail_tries=settings.active_cropping_tries,
            held_back=settings.validation_rate,
            standardise=bool(self.task and self.task.standardise),
            ready_pairs=settings.method == "user",
            flips=bool(settings.pairwise_flip),
            binary_target=bool(settings.pairwise_y_binary),
        )

    def degradation(self, geometry: UpscaleGeometry) -> Degradation:
        """What the settings leave open follows from the network's scale and the name of its file."""
        from rewarm.data.waifu2x.degrading import FILTERS

        settings, name = self.settings, Path(self.file).name
        if settings.method == "user":
            return Degradation(geometry.scale)
        level = re.search(r"noise([0-3])", name)
        scales = geometry.scale > 1 or bool(re.search(r"scale\d", name))
        method = settings.method or ("noise" if not scales else "noise_scale" if level else "scale")
        scale = 1 if method == "noise" else settings.scale or (geometry.scale if geometry.scale > 1 else 2)
        if geometry.scale not in (1, scale) or (method != "noise" and not 1 < scale <= 8):
            raise TrainingError(
                f"{self.file} enlarges by {geometry.scale}, which does not suit the method {method!r} at a scale of "
                f"{scale}. Use 'noise' with cunet or vgg_7, and 'scale' or 'noise_scale' at the network's own scale."
            )
        filters = tuple(word.strip() for word in settings.downsampling_filters.split(","))
        if not set(filters) <= set(FILTERS):
            raise TrainingError(f"downsampling_filters is {filters}. Choose among {', '.join(FILTERS)}.")
        noise_level = settings.noise_level if settings.noise_level >= 0 else int(level[1]) if level else 1
        return Degradation(
            scale,
            filters,
            settings.bounds("resize_blur"),
            None if method == "scale" else noise_level,
            "photo" if settings.style == "photo" else "art",
            settings.nr_rate,
            settings.jpeg_chroma_subsampling_rate,
        )

    def crop(self, geometry: UpscaleGeometry) -> int:
        """The side of a patch at the target's scale. By default, the least that leaves a target of some size."""

        def fits(crop: int) -> bool:
            tile, rest = divmod(crop, geometry.scale)
            return not rest and output_side(self.graph, tile) == geometry.side(tile)

        asked, tiles = self.settings.crop_size, self.task.tiles if self.task else ()
        start = USUAL_CROP if 2 * geometry.border < USUAL_CROP else 2 * geometry.border + SMALLEST_TARGET
        start = asked or (tiles[0] * geometry.scale if len(tiles) == 1 else start)
        found = next(filter(fits, range(start, start + 512)), None)
        if found is None or (asked and found != asked):
            remedy = f"The next that it takes is {found}." if found else "Check the network."
            raise ModelError(f"{self.file} cannot be trained with a crop_size of {start}. {remedy}")
        return found


def without_target(shapes: Mapping[str, Shape]) -> dict[str, Shape]:
    return {name: shape for name, shape in shapes.items() if name != TARGET}


def describe(source: Pairs) -> str:
    degradation = source.degradation
    aims = [f"remove {degradation.style} JPEG noise of level {degradation.noise_level}"] * (
        degradation.noise_level is not None
    )
    aims += [f"enlarge by {degradation.scale}"] * (degradation.scale > 1)
    aims = ["turn each given input into its target"] if source.ready_pairs else aims
    return f"Training to {' and '.join(aims)}, on patches of {source.crop} pixels"
