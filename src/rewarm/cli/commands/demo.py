"""`rewarm demo`."""

import itertools
from importlib import resources
from pathlib import Path
from typing import Annotated

import typer

from rewarm.cli.output import show

_FIRST_STEPS = 300


def register(app: typer.Typer) -> None:
    app.command()(demo)


def demo(out: Annotated[Path | None, typer.Option(help="The run folder. By default rewarm-demo.")] = None) -> None:
    """Train a Caffe net on handwritten digits, stop, resume on another engine, and test."""
    import rewarm

    names = (Path("rewarm-demo" if number == 1 else f"rewarm-demo-{number}") for number in itertools.count(1))
    folder = out or next(each for each in names if not each.exists())
    _write_project(folder)

    show(f"1. Train for {_FIRST_STEPS} steps with PyTorch, and stop.")
    data = folder / "digits.npz"
    first = rewarm.train(folder / "solver.prototxt", data=data, steps=_FIRST_STEPS, engine="torch", out=folder)

    show(f"\n2. Resume {first.snapshot} with the native engine.")
    rewarm.train(resume=folder, device="cpu", engine="native")

    show("\n3. Test the last snapshot.")
    accuracy = rewarm.evaluate(folder)["accuracy"]
    show(f"\nAccuracy on held-back digits: {accuracy:.1%}\nNext: rewarm report {folder}")


def _write_project(folder: Path) -> None:
    """The digits are Alpaydin and Kaynak's, from the UCI repository, as scikit-learn ships them."""
    import numpy as np
    from sklearn.datasets import load_digits

    from rewarm.errors import RewarmError
    from rewarm.files.atomic import write_bytes

    if folder.is_dir() and any(folder.iterdir()):
        raise RewarmError(f"{folder} is not empty, and the demo would overwrite its files. Choose another --out.")
    for name in ("net.prototxt", "solver.prototxt"):
        write_bytes(folder / name, (resources.files("rewarm.cli") / "demo" / name).read_bytes())
    digits = load_digits()
    images, held_back = np.rint(digits.images * (255 / 16)).astype(np.uint8), np.arange(len(digits.target)) % 5 == 0
    np.savez(
        folder / "digits.npz",
        x_train=images[~held_back],
        y_train=digits.target[~held_back],
        x_test=images[held_back],
        y_test=digits.target[held_back],
    )
