"""`rewarm upscale`."""

from pathlib import Path
from typing import Annotated

import typer

import rewarm
from rewarm.cli import options
from rewarm.cli.output import say
from rewarm.errors import RewarmError, warn

MARK = "_upscaled"


def register(app: typer.Typer) -> None:
    app.command()(upscale)


def upscale(
    definition: Annotated[Path, typer.Argument(help="A model, or a folder of waifu2x's.")],
    inputs: Annotated[list[Path] | None, typer.Argument(help="Images, animations, videos, folders or lists.")] = None,
    more_inputs: Annotated[list[Path] | None, typer.Option("-i", help="An input, as waifu2x's ports name it.")] = None,
    weights: options.Weights = None,
    out: Annotated[
        Path | None, typer.Option("--out", "-o", help=f"A file or a folder. By default NAME{MARK} beside each input.")
    ] = None,
    scale: Annotated[float | None, typer.Option("--scale", "-s", help="Any factor. By default the model's.")] = None,
    width: Annotated[int | None, typer.Option(help="The result's width, in place of a scale.")] = None,
    height: Annotated[int | None, typer.Option(help="The result's height, in place of a scale.")] = None,
    noise: Annotated[int | None, typer.Option("--noise", "-n", help="With a folder: the noise level, 0 to 3.")] = None,
    style: Annotated[str | None, typer.Option(help="With a folder that has both: art or photo.")] = None,
    tile: Annotated[
        int | None, typer.Option(help="The tiles' side, usually 256. cunet's result depends on it.")
    ] = None,
    tta: Annotated[int, typer.Option(help="Average 1, 2, 4 or 8 flips and transposes.")] = 1,
    depth: Annotated[int | None, typer.Option(help="8 or 16 bits. By default the input's.")] = None,
    skip_existing: Annotated[bool, typer.Option("--skip-existing", help="Leave finished outputs alone.")] = False,
    settings: options.Settings = None,
    device: options.Device = "auto",
    engine: options.Engine = None,
    precision: options.Precision = "default",
) -> None:
    """Denoise, enlarge or restyle images, animations and video."""
    from rewarm.cli.upscaling import convert_all, require_safe

    inputs = [*(inputs or ()), *(more_inputs or ())]
    if not inputs:
        raise RewarmError("There is nothing to convert. Name images after the model, as in: rewarm upscale MODEL a.png")
    conversions = [pair for each in inputs for pair in conversions_of(each, out, alone=len(inputs) == 1)]
    require_safe(conversions, definition, weights)
    pending = [(source, target) for source, target in conversions if not (skip_existing and target.exists())]
    if len(pending) < len(conversions):
        say(f"{len(conversions) - len(pending)} of {len(conversions)} outputs exist already.")
    own = options.parse_settings(settings)
    wanted = {"scale": scale, "width": width, "height": height, "noise": noise, "style": style}
    with rewarm.Upscaler(
        definition, weights, device=device, engine=engine, precision=precision, tile=tile, settings=own
    ) as upscaler:
        if noise is None and (levels := upscaler.noise_levels):
            unused = ", ".join(f"noise{level}_model" for level in levels)
            warn(f"{definition} also has denoisers ({unused}), and none is used. Pass --noise LEVEL, or -1 for none.")
        convert_all(upscaler, pending, tta=tta, depth=depth, **wanted)  # type: ignore[arg-type]


def conversions_of(given: Path, out: Path | None, alone: bool) -> list[tuple[Path, Path]]:
    from rewarm.cli.upscaling import folder_conversions, names_a_file, result_suffix
    from rewarm.files.listing import images_named

    given = given.expanduser()
    files = [] if given.is_dir() else [each.path for each in images_named(given)]
    if out and out.suffix and not out.is_dir() and alone and len(files) == 1:
        return [(files[0], out)]
    if out and (out.is_file() or names_a_file(out)):
        raise RewarmError(f"--out {out} is one file, but there are several inputs. Give a folder.")
    if not files:
        return folder_conversions(given, out or Path(f"{given.resolve()}{MARK}"))
    return [(each, (out or each.parent) / f"{each.stem}{MARK * (not out)}{result_suffix(each)}") for each in files]
