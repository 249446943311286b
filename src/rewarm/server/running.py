"""Listen, and stop when told to."""

import signal
import socket
from collections.abc import Callable

import uvicorn
from starlette.types import ASGIApp

from rewarm.errors import RewarmError

_KEEP_ALIVE_SECONDS = 75  # longer than proxies and clients keep an idle connection


def bound_socket(host: str, port: int) -> socket.socket:
    """The port is taken before the model is warmed up, but connections are refused until then."""
    try:
        family, kind, protocol, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.socket(family, kind, protocol)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
    except OSError as error:
        raise RewarmError(
            f"Cannot listen on {host}, port {port}: {error.strerror}. Check --host and --port."
        ) from error
    return listener


def run(app: ASGIApp, listener: socket.socket, announce: Callable[[str], None]) -> None:
    """Return on SIGTERM or Ctrl-C, once the requests under way are answered."""
    config = uvicorn.Config(
        app, log_level="warning", lifespan="off", ws="none", proxy_headers=False, timeout_keep_alive=_KEEP_ALIVE_SECONDS
    )
    server = uvicorn.Server(config)
    # Uvicorn raises the signal again when it is done, which would otherwise make a clean stop look like a kill.
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: setattr(server, "should_exit", True))
    listener.listen(config.backlog)
    host, port = listener.getsockname()[:2]
    announce(f"http://{f'[{host}]' if ':' in host else host}:{port}")
    server.run([listener])
