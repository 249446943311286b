"""`rewarm upscale`."""

import contextlib
from pathlib import Path
from typing import Annotated

import typer

from rewarm.cli import options
from rewarm.cli.output import say
from rewarm.errors import DataError, RewarmError

MARK = "_upscaled"


def register(app: typer.Typer) -> None:
    app.command()(upscale)


def upscale(
    definition: options.Definition,
    inputs: Annotated[list[Path], typer.Argument(help="Images, or folders of them.")],
    weights: options.Weights = None,
    out: Annotated[
        Path | None, typer.Option(help=f"An image or a folder. By default NAME{MARK} beside each input.")
    ] = None,
    tile: Annotated[int | None, typer.Option(help="The side of the tiles. cunet's result depends on it; 256.")] = None,
    tta: Annotated[int, typer.Option(help="Average 1, 2, 4 or 8 flips and transposes.")] = 1,
    scale: Annotated[
        int | None, typer.Option(help="Enlarge first, for a model such as vgg_7 that keeps the size.")
    ] = None,
    depth: Annotated[int | None, typer.Option(help="8 or 16 bits. By default the input's.")] = None,
    skip_existing: Annotated[bool, typer.Option("--skip-existing", help="Leave finished outputs alone.")] = False,
    device: options.Device = "auto",
    engine: options.Engine = None,
    precision: options.Precision = "default",
) -> None:
    """Denoise or enlarge images with a waifu2x model."""
    from rewarm.cli.upscaling import convert_all, require_safe
    from rewarm.tasks.predictor import Predictor
    from rewarm.tasks.upscale import Upscaler

    if depth not in (None, 8, 16):
        raise RewarmError(f"--depth is {depth}. Give 8 or 16.")
    conversions = [pair for each in inputs for pair in conversions_of(each, out, alone=len(inputs) == 1)]
    require_safe(conversions, definition, weights)
    pending = [(source, target) for source, target in conversions if not (skip_existing and target.exists())]
    if len(pending) < len(conversions):
        say(f"{len(conversions) - len(pending)} of {len(conversions)} outputs exist already.")
    model = options.load_for_images(definition, weights)
    with contextlib.closing(Predictor(model, device, engine, precision)) as predictor:
        convert_all(pending, [Upscaler(predictor, tile, tta, scale)], depth)


def conversions_of(given: Path, out: Path | None, alone: bool) -> list[tuple[Path, Path]]:
    from rewarm.files.listing import images_in
    from rewarm.files.paths import existing

    given = existing(given)
    names_image = out is not None and bool(out.suffix) and not out.is_dir()
    if out and names_image and alone and not given.is_dir():
        return [(given, out)]
    if out and (out.is_file() or is_image_name(out)):
        raise RewarmError(f"--out {out} is one image, but there are several inputs. Give a folder.")
    if not given.is_dir():
        return [(given, out / f"{given.stem}.png" if out else given.with_name(f"{given.stem}{MARK}.png"))]
    folder = out or Path(f"{given.resolve()}{MARK}")
    # An output folder inside the input holds earlier results, which are no inputs.
    inside = folder.resolve() if given.resolve() in folder.resolve().parents else None
    images = [each for each in images_in(given) if not (inside and inside in each.resolve().parents)]
    if not images:
        raise DataError(f"{given} holds no images. Check the path.")
    return [(each, folder / each.relative_to(given).with_suffix(".png")) for each in images]


def is_image_name(path: Path) -> bool:
    from rewarm.files.images import SUFFIXES

    return path.suffix.lower() in SUFFIXES and not path.is_dir()
