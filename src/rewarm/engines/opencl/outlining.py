"""Move the body of a CPU kernel into a function of its own.

PoCL inlines whatever asks for its work-item's position into three launchers, wraps each copy in loops over
the work-group, and optimises them all. A body that is told its position is compiled once, in a third of the time.
"""

import math
import re
from collections.abc import Sequence

_HEAD = re.compile(r"^.*\bKERNEL_NAME\(", re.MULTILINE)
_GROUP_FUNCTIONS = re.compile(r"\b(barrier|get_local_id|get_group_id|get_local_size|get_num_groups)\(")
_AXES = range(3)


def outlined(source: str, arrays: int, numbers: int, group: Sequence[int]) -> str:
    """Return an equal kernel, if this one runs in work-groups of one and asks for its position in its own body."""
    heads = list(_HEAD.finditer(source))
    if math.prod(group) > 1 or len(heads) != 1 or "get_global_id" not in source or _GROUP_FUNCTIONS.search(source):
        return source
    places = [f"{query}{axis}" for query in ("get_global_id", "get_global_size") for axis in _AXES]
    body = _HEAD.sub(
        f"static __attribute__((noinline)) void LOCAL(body)({''.join(f'size_t {each}, ' for each in places)}", source
    )
    body = re.sub(r"\b(get_global_id|get_global_size)\(([^()]*)\)", _chosen, body)
    names = [name for at in range(arrays) for name in (f"buffer{at}", f"offset{at}")]
    names += [f"number{at}" for at in range(numbers)]
    parameters = ", ".join(f"global float *{name}" if name.startswith("buffer") else f"long {name}" for name in names)
    arguments = ", ".join([*(f"{each[:-1]}({each[-1]})" for each in places), *names])
    return f"{body}\nkernel void KERNEL_NAME({parameters}) {{\n    LOCAL(body)({arguments});\n}}\n"


def _chosen(call: re.Match[str]) -> str:
    query, axis = call.groups()
    return f"{query}{axis}" if axis.isdigit() else f"(({axis}) == 0 ? {query}0 : ({axis}) == 1 ? {query}1 : {query}2)"
