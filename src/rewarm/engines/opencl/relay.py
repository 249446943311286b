"""Run many launches as one, on PoCL's CPU device.

PoCL links a library for every kernel, optimises three inlined copies of it, and lets its threads fall asleep
between launches. So a batch of kernels is compiled as plain functions behind the one kernel in relay.cl, which
runs a whole chain of launches from a table.
"""

import math
import os
import platform
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import resources

import numpy as np

from rewarm.compiler.executable import MAX_BUFFERS, BufferRef, Kernel, KernelLaunch
from rewarm.compiler.kernels.sources import assemble

KERNEL = "relay"

_HEAD = re.compile(r"^.*\bKERNEL_NAME\(", re.MULTILINE)
_QUERY = re.compile(r"\b(get_global_id|get_global_size)\(([^()]*)\)")
_GROUP_FUNCTIONS = re.compile(r"\b(barrier|get_local_id|get_group_id|get_local_size|get_num_groups)\(")

_LINE = 16  # words in a pair of cache lines
_HEADER, _STEP_WORDS = 3, 7
# Microseconds of one core:
_LONGEST_CHAIN = 60_000  # bounds what is lost when a worker gives up
_WORTH_A_WORKER = 40
_WORTH_SHARING = 4


def suits(platform_name: str, is_cpu: bool) -> bool:
    wanted = os.environ.get("REWARM_OPENCL_RELAY") != "0"
    is_pocl = "Portable Computing Language" in platform_name
    return wanted and is_cpu and is_pocl and platform.machine().lower() in ("x86_64", "amd64")


def takes(kernel: Kernel) -> bool:
    """A kernel that knows nothing of its work-group does the same in groups of any size."""
    return len(_HEAD.findall(kernel.source)) == 1 and not _GROUP_FUNCTIONS.search(kernel.source)


def program_source(kernels: Mapping[str, Kernel]) -> str:
    """Return the relay over `kernels`, which a chain calls by their place in this mapping."""
    calls = []
    for body, (name, kernel) in enumerate(kernels.items()):
        arguments = [f"ARRAY({at})" for at in range(kernel.arrays)]
        arguments += [f"words[{2 * kernel.arrays + at}]" for at in range(kernel.numbers)]
        calls.append(f"case {body}: {name}(POSITION, {', '.join(arguments)}); break;")
    buffers = [f"buffer_{at}" for at in range(MAX_BUFFERS)]
    return "\n".join(
        [
            assemble({name: _as_function(kernel.source) for name, kernel in kernels.items()}),
            f"#define CALLS {' '.join(calls)}",
            f"#define BUFFER_PARAMETERS {', '.join(f'global float *{name}' for name in buffers)}",
            f"#define BUFFER_NAMES {', '.join(buffers)}",
            resources.files(__package__).joinpath("relay.cl").read_text(encoding="utf-8"),
        ]
    )


def _as_function(source: str) -> str:
    def parameter(call: re.Match[str]) -> str:
        query, axis = call.groups()
        return (
            f"{query}{axis}" if axis.isdigit() else f"(({axis}) == 0 ? {query}0 : ({axis}) == 1 ? {query}1 : {query}2)"
        )

    position = "".join(f"size_t {query}{axis}, " for query in ("get_global_id", "get_global_size") for axis in range(3))
    return _QUERY.sub(parameter, _HEAD.sub(f"static __attribute__((noinline)) void KERNEL_NAME({position}", source))


@dataclass
class Chain:
    """Launches that one relay runs, each with its body's number there. `buffers` counts the buffers they use."""

    steps: list[tuple[KernelLaunch, int]] = field(default_factory=list)
    buffers: dict[BufferRef, int] = field(default_factory=dict)
    work: float = 0

    def admits(self, launch: KernelLaunch) -> bool:
        needed = {*self.buffers, *_buffers_of(launch)}
        return self.work + launch.work <= _LONGEST_CHAIN and len(needed) <= MAX_BUFFERS

    def add(self, launch: KernelLaunch, body: int) -> None:
        self.steps.append((launch, body))
        self.work += launch.work
        for buffer in _buffers_of(launch):
            self.buffers.setdefault(buffer, len(self.buffers))

    def workers(self, cores: int) -> int:
        widest = max(math.prod(launch.grid) for launch, _ in self.steps)
        shared = sum(launch.work for launch, _ in self.steps if math.prod(launch.grid) > 1)
        return max(min(cores, widest, int(shared / _WORTH_A_WORKER)), 1)

    def table(self, workers: int) -> np.ndarray:
        """Return the words that relay.cl describes, with the counters at zero."""
        steps, arguments = list[int](), list[int]()
        for launch, body in self.steps:
            items = math.prod(launch.grid)
            grain = items if launch.work < _WORTH_SHARING else -(-items // (32 * workers))
            first_argument = _HEADER + _STEP_WORDS * len(self.steps) + len(arguments)
            steps += [body, items, grain, *(*launch.grid, 1, 1)[:3], first_argument]
            for buffer, place in zip(_buffers_of(launch), launch.arguments, strict=True):
                arguments += [self.buffers[buffer], place.offset]
            arguments += launch.numbers
        pitch, counters = _in_lines(len(self.steps) + 1), _in_lines(_HEADER + len(steps) + len(arguments))
        table = np.zeros(counters + (workers + 2) * pitch, np.int64)
        words = [len(self.steps), pitch, counters, *steps, *arguments]
        table[: len(words)] = words
        return table


def ends_of_steps(table: np.ndarray) -> Sequence[float]:
    """Return, from a chain's table after a run, what share of the run had passed when each step ended."""
    steps, _, counters = table[:_HEADER]
    clock = table[counters : counters + steps + 1]
    elapsed = np.maximum.accumulate(np.maximum(clock[:-1] - clock[-1], 1))
    return [float(each) for each in elapsed / elapsed[-1]]


def _buffers_of(launch: KernelLaunch) -> Iterator[BufferRef]:
    return (BufferRef(place.space, place.key, 0) for place in launch.arguments)


def _in_lines(words: int) -> int:
    return -(-words // _LINE) * _LINE
