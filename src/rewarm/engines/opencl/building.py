"""Compile programs in other processes, since PoCL compiles on one thread. Run as a module, this is one of them."""

import contextlib
import queue
import subprocess
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import IO


def _send(stream: IO[bytes], content: bytes) -> None:
    stream.write(len(content).to_bytes(8, "little") + content)
    stream.flush()


def _receive(stream: IO[bytes]) -> bytes:
    """Return nothing if the other side has gone."""
    size = int.from_bytes(stream.read(8), "little")
    content = stream.read(size) if size < 2**31 else b""
    return content if len(content) == size else b""


def binaries_from_helpers(device_name: str, sources: Sequence[str], count: int) -> Iterator[bytes]:
    """Yield each source's binary in turn, or nothing for one that a helper failed at."""
    idle: queue.SimpleQueue[subprocess.Popen[bytes] | None] = queue.SimpleQueue()

    def build(source: str) -> bytes:
        helper = idle.get()
        try:
            if not (helper and helper.stdin and helper.stdout):
                return b""
            _send(helper.stdin, source.encode())
            return _receive(helper.stdout)
        except (OSError, ValueError):
            return b""
        finally:
            idle.put(helper)

    with contextlib.ExitStack() as stack:
        pool = stack.enter_context(ThreadPoolExecutor(count))
        stack.callback(pool.shutdown, wait=False, cancel_futures=True)
        for _ in range(count):
            idle.put(_helper(device_name, stack))
        yield from pool.map(build, sources)


def _helper(device_name: str, stack: contextlib.ExitStack) -> subprocess.Popen[bytes] | None:
    command = [sys.executable, "-P", "-m", __name__, device_name]
    try:
        helper = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    except OSError:
        return None
    stack.callback(_dismiss, helper)
    return helper


def _dismiss(helper: subprocess.Popen[bytes]) -> None:
    """A helper that is idle ends when its input does, and cleans up after itself."""
    with contextlib.suppress(OSError), helper:
        assert helper.stdin
        helper.stdin.close()
        try:
            helper.wait(1)
        except subprocess.TimeoutExpired:
            helper.kill()


def _serve(device_name: str) -> None:
    from rewarm.engines.opencl.devices import driver_of

    driver = driver_of(device_name)
    while source := _receive(sys.stdin.buffer):
        _send(sys.stdout.buffer, driver.binary(driver.compile(source.decode())))


if __name__ == "__main__":
    _serve(sys.argv[1])
