"""Compile in another process, so that no call waits and this one need not import torch. As a module, it is that one.

One build runs at a time. It outlives its net, and this process too, so that the next launch finds its kernels.
"""

import contextlib
import json
import marshal
import os
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

from cachetools import LRUCache

from rewarm.engines import forking
from rewarm.files import cache
from rewarm.model import schema
from rewarm.model.job import Job

_REMEMBERED = 64


class _Build:
    def __init__(self, job: Job) -> None:
        self.digest, self.reply = job.digest, tempfile.TemporaryFile()  # noqa: SIM115
        # The child must find this copy of rewarm, and nothing in the working folder.
        start = f"import sys; sys.path.append(sys.argv[1]); from {__name__} import serve; serve()"
        command = [sys.executable, "-P", "-c", start, str(Path(__file__).parents[3])]
        with tempfile.TemporaryFile() as request:
            request.write(json.dumps(schema.encode(job)).encode())
            request.seek(0)
            self.process = subprocess.Popen(command, stdin=request, stdout=self.reply, stderr=subprocess.DEVNULL)

    def collect(self) -> str:
        """Take what the process could not put on disk, and return why it failed, if it did."""
        with self.reply:
            self.reply.seek(0)
            try:
                failure, unsaved = marshal.load(self.reply)
            except (EOFError, ValueError, TypeError):
                return f"the compiling process ended with status {self.process.returncode}"
        for name, content in unsaved.items():
            section, key = name.split("/")
            cache.put(section, key, content)
        return str(failure)


class Builder:
    def __init__(self) -> None:
        self._build: _Build | None = None
        self._outcomes: LRUCache[str, str] = LRUCache(_REMEMBERED)  # until their nets ask again
        self._lock = threading.Lock()
        forking.watch(self)

    def after_fork(self) -> None:
        forking.abandon(self._build)
        self._build, self._lock = None, threading.Lock()

    def advance(self, job: Job) -> str | None:
        """Have `job` built when its turn comes. Return None until that is over, and then why it failed, if it did."""
        with self._lock:
            if self._build and self._build.process.poll() is None:
                return None
            if self._build:
                ended, self._build = self._build, None
                self._outcomes[ended.digest] = ended.collect()
                if ended.digest == job.digest:
                    return self._outcomes.pop(job.digest)
            if failure := self._outcomes.pop(job.digest, ""):
                return failure
            if getattr(sys, "frozen", False) or not sys.executable:
                return "this program has no Python interpreter to compile in"
            try:
                self._build = _Build(job)
            except OSError as error:
                return f"the compiling process did not start: {error}"
            return None

    def is_building(self, job: Job) -> bool:
        return self._build is not None and self._build.digest == job.digest


BUILDER = Builder()


def serve() -> None:
    import filelock

    from rewarm.engines.compiled.workspace import CompiledWorkspace
    from rewarm.engines.native.runtime import NativeRuntime

    reply, failure = os.fdopen(os.dup(1), "wb"), ""
    os.dup2(2, 1)
    with contextlib.ExitStack() as stack:
        # A server's workers all ask for the same kernels at once. All but the first find them built.
        with contextlib.suppress(OSError):
            stack.enter_context(filelock.FileLock(cache.folder() / "building.lock", timeout=120))
        try:
            CompiledWorkspace(NativeRuntime()).prepare(schema.decode(json.load(sys.stdin), Job))
        except Exception as error:
            failure = str(error)
    with reply:
        marshal.dump((failure, dict(cache.UNSAVED)), reply)
