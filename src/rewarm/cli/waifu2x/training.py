"""train.lua."""

import dataclasses
import itertools
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import rewarm
from rewarm.api.preparation import prepare_training
from rewarm.cli.output import say, show
from rewarm.cli.waifu2x.flags import Flags
from rewarm.errors import TrainingError, warn
from rewarm.files.atomic import write_bytes
from rewarm.files.images import open_image
from rewarm.files.outputs import require_replaceable
from rewarm.files.paths import existing
from rewarm.formats import dispatch
from rewarm.formats.torch7.settings import Settings
from rewarm.model.model import ModelData
from rewarm.model.sources.pairs import Pairs
from rewarm.report.console import console
from rewarm.tasks.model_folder import model_name
from rewarm.training.options import RunOptions
from rewarm.training.run import run_training

FLAGS = (
    "model",
    "resume",
    "data_dir",
    "model_dir",
    "test",
    "seed",
    "name",
    "save_history",
    "oracle_rate",
    "oracle_drop_rate",
)
SETTINGS = tuple(field.name for field in dataclasses.fields(Settings))
DEFAULTS = {"method": "scale", "noise_level": "1"}


def train(arguments: Sequence[str]) -> None:
    flags = Flags(arguments, (*FLAGS, *SETTINGS))
    if flags.get("oracle_rate", "0").strip("0."):
        warn("-oracle_rate has no effect: patches are never chosen by their loss, so that a run can resume exactly.")
    folder = Path(flags.get("model_dir", "models"))
    model, options = prepared(flags)
    assert model.recipe
    [source] = model.recipe.stages[0].sources
    if not isinstance(source, Pairs):
        raise TrainingError(f"{flags['resume']} is no run on images. Resume it with `rewarm train --resume`.")
    name = model_name(source.degradation.noise_level, source.degradation.scale)
    name = flags.get("name", "user") if source.ready_pairs else name
    publisher = Publisher(
        folder, name, existing(flags["test"]) if flags.get("test") else None, flags.switch("save_history")
    )
    if not is_run(flags):
        options = replace(options, folder=folder / f"{name}_run", exact_folder=False)
    with console() as listener:
        options = replace(options, device=flags.device(), engine=flags.get("engine"), listeners=[listener])
        seed = flags.whole("seed", 0) if "seed" in flags else None
        run_training(model, replace(options, seed=seed, on_best=publisher.publish))
    show(f"Best model: {publisher.model_path}" if publisher.published else "No test was better than the best so far.")


def is_run(flags: Flags) -> bool:
    return bool(flags.get("resume")) and dispatch.is_native(existing(flags["resume"]))


def prepared(flags: Flags) -> tuple[ModelData, RunOptions]:
    """A run folder or snapshot holds its own settings, and continues exactly."""
    settings = {name: flags[name] for name in SETTINGS if name in flags}
    if is_run(flags):
        if settings:
            warn(
                f"The run continues with its own settings, not -{', -'.join(settings)}. Resume its .t7 to change them."
            )
        return prepare_training(None, resume=flags["resume"], data=flags.get("data_dir"))
    resume = flags.get("resume") or None
    source = resume or dispatch.BUILT_IN + flags.get("model", "vgg_7")
    return prepare_training(source, resume=resume, data=flags.get("data_dir", "data"), settings=DEFAULTS | settings)


class Publisher:
    """Saves each best model where waifu2x looks for it, with the test image beside it."""

    def __init__(self, folder: Path, name: str, test: Path | None, history: bool) -> None:
        self.history, self.published = history, False
        self.model_path, self.image_path = folder / f"{name}_model.t7", folder / f"{name.replace('.0x', '.0')}_best.png"
        require_replaceable(self.image_path, test)
        self.test = test
        if test:
            open_image(test)  # refused now, and not after the first epoch
            say(f"Each best model converts {test} on the CPU, which leaves a GPU's memory to training.")

    def publish(self, model: ModelData) -> None:
        if not self.published and self.model_path.exists():
            names = (self.model_path.with_suffix(f".earlier{number}.t7") for number in itertools.count(1))
            copy = next(each for each in names if not each.exists())
            write_bytes(copy, self.model_path.read_bytes())
            say(f"{self.model_path} is about to be replaced, and is kept as {copy.name}.")
        self.published = True
        dispatch.write(model, self.model_path)
        step = model.step
        if self.history:
            write_bytes(self.model_path.with_suffix(f".{step}.t7"), self.model_path.read_bytes())
        if self.test:
            with rewarm.Upscaler(self.model_path, device="cpu") as upscaler:
                upscaler.convert(self.test, self.image_path)
            if self.history:
                write_bytes(self.image_path.with_suffix(f".{step}.png"), self.image_path.read_bytes())
