"""`rewarm train`."""

from pathlib import Path
from typing import Annotated

import typer

import rewarm
from rewarm.cli import options
from rewarm.cli.output import show_json


def register(app: typer.Typer) -> None:
    app.command()(train)


def train(
    source: Annotated[
        Path | None, typer.Argument(help="A solver or definition. Not needed to resume a run folder.")
    ] = None,
    weights: Annotated[Path | None, typer.Option(help="Start a new run from these weights.")] = None,
    resume: Annotated[Path | None, typer.Option(help="Continue from a snapshot or a run folder.")] = None,
    data: options.Data = None,
    steps: Annotated[int | None, typer.Option(help="Make this many steps now. The schedule is unchanged.")] = None,
    epochs: Annotated[float | None, typer.Option(help="Fit the schedule to this many passes over the data.")] = None,
    batch: Annotated[int | None, typer.Option(help="The samples of one step.")] = None,
    size: Annotated[str | None, typer.Option(help="The input's size, such as 416 or 640x384 (width first).")] = None,
    lr: Annotated[float | None, typer.Option(help="The base learning rate.")] = None,
    seed: Annotated[int | None, typer.Option(help="Seeds weights, data order and dropout.")] = None,
    device: Annotated[str, typer.Option(help="auto, cpu, cuda:N, mps or opencl:N; several with commas.")] = "auto",
    engine: options.Engine = None,
    test_device: Annotated[str | None, typer.Option(help="Test there while training goes on.")] = None,
    memory_limit: options.MemoryLimit = None,
    out: Annotated[Path | None, typer.Option(help="The run folder, for snapshots and the log.")] = None,
    precision: options.Precision = "default",
    settings: options.Settings = None,
    tensorboard: Annotated[bool, typer.Option("--tensorboard", help="Write TensorBoard's logs too.")] = False,
    json: options.Json = False,
) -> None:
    """Train, fine-tune or resume. Ctrl-C finishes the step and saves."""
    run = rewarm.train(
        source,
        weights=weights,
        resume=resume,
        data=data,
        steps=steps,
        epochs=epochs,
        batch=batch,
        size=size,
        lr=lr,
        seed=seed,
        device=device,
        engine=engine,
        test_device=test_device,
        memory_limit=memory_limit,
        out=out,
        precision=precision,
        settings=options.parse_settings(settings),
        tensorboard=tensorboard,
    )
    if json:
        show_json({"losses": run.losses, "metrics": run.metrics, "snapshot": run.snapshot, "placement": run.placement})
