"""Make batches on a thread while the device works."""

import itertools
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Key = TypeVar("Key")
Item = TypeVar("Item")

DEPTH = 2


def prefetched(make: Callable[[Key], Item], keys: Iterable[Key], depth: int = DEPTH) -> Generator[Item, None, None]:
    """Yield `make(key)` in order, up to `depth` ahead. Closing the generator stops the thread."""
    if not depth:
        yield from map(make, keys)
        return
    keys = iter(keys)
    pool = ThreadPoolExecutor(1, thread_name_prefix="rewarm-data")
    try:
        pending = deque(pool.submit(make, key) for key in itertools.islice(keys, depth))
        while pending:
            pending.extend(pool.submit(make, key) for key in itertools.islice(keys, 1))
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
