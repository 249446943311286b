"""`rewarm serve`."""

import contextlib
import importlib.util
import socket
import warnings
from pathlib import Path
from typing import Annotated

import typer

import rewarm
from rewarm.cli import options
from rewarm.cli.output import say, show
from rewarm.errors import RewarmError, RewarmWarning, warn

_TOKEN_HELP = "Clients must send it as a bearer token. By default $REWARM_TOKEN, or none."
_HOST_HELP = "A name under which clients reach the service, besides localhost and IP addresses; repeatable."


def register(app: typer.Typer) -> None:
    app.command()(serve)


def serve(
    definition: Annotated[Path, typer.Argument(help="A model, or a folder of waifu2x's.")],
    weights: options.Weights = None,
    labels: options.Labels = None,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free one.")] = 8000,
    host: Annotated[str, typer.Option(help="The address to listen on. 0.0.0.0 opens it to the network.")] = "127.0.0.1",
    token: Annotated[str, typer.Option(envvar="REWARM_TOKEN", help=_TOKEN_HELP)] = "",
    allow_host: Annotated[list[str] | None, typer.Option(help=_HOST_HELP)] = None,
    max_body: Annotated[str, typer.Option(help="The largest upload, such as 512K or 20M.")] = "20M",
    max_pixels: Annotated[int, typer.Option(min=1, help="Of an image, and of an enlarged one.")] = 50_000_000,
    max_queue: Annotated[int, typer.Option(min=1, help="The requests that may run and wait at once.")] = 64,
    mean: options.Mean = None,
    scale: options.Scale = None,
    channel_order: options.ChannelOrder = None,
    settings: options.Settings = None,
    device: options.Device = "auto",
    engine: options.Engine = None,
    precision: options.Precision = "default",
) -> None:
    """Put a model behind HTTP and a web page."""
    if not all(map(importlib.util.find_spec, ("fastapi", "uvicorn", "python_multipart"))):
        raise RewarmError('Serving needs FastAPI and Uvicorn. Install them with: pip install "rewarm[serve]"')
    from rewarm.server import running
    from rewarm.server.app import build_app
    from rewarm.server.guard import Policy
    from rewarm.server.service import Service
    from rewarm.training.memory.allocator import keep_freed_memory
    from rewarm.training.memory.planner import parse_size

    with contextlib.ExitStack() as stack:
        listener = stack.enter_context(running.bound_socket(host, port))
        is_local = listener.getsockname()[0].startswith(("127.", "::1"))
        names = [*(allow_host or ()), *([] if is_local else [host, socket.gethostname()])]
        policy = Policy(
            parse_size(max_body, "--max-body") or 0, max_queue, token, tuple(name.lower() for name in names)
        )
        if not (is_local or token):
            warn(f"Anyone who can reach {host} may use the model. Add --token to limit that.")
        source: Path | rewarm.Model = definition
        if weights or not rewarm.Upscaler.is_folder(definition):
            image = {"mean": mean, "input_scale": scale, "channel_order": channel_order}
            given = options.parse_settings(settings) | {key: each for key, each in image.items() if each is not None}
            source = rewarm.load(definition, weights, labels=labels, settings=given)
        service = Service(
            definition.resolve().name, source, max_pixels, device=device, engine=engine, precision=precision
        )
        stack.callback(service.close)
        keep_freed_memory()
        say(f"Running on {service.description()['placement']}")
        # Remembering which warnings were shown would grow with the requests.
        warnings.simplefilter("always", RewarmWarning)
        routes = ", ".join(f"/{each}" for each in service.tasks)
        running.run(build_app(service, policy), listener, lambda url: show(f"Ready at {url} with POST {routes}"))
