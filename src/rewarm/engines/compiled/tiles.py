"""The settings that tuning has found best on a device, by problem."""

import json
from collections.abc import Mapping

from rewarm.files import cache

Tiles = Mapping[str, Mapping[str, int]]

_SECTION = "tiles"


def load(identity: str) -> Tiles:
    tiles: Tiles = json.loads(cache.get(_SECTION, cache.key_of(identity)) or b"{}")
    return tiles


def update(identity: str, winners: Tiles) -> None:
    """An empty setting is the default, and takes a problem off the list."""
    kept = {key: settings for key, settings in {**load(identity), **winners}.items() if settings}
    cache.put(_SECTION, cache.key_of(identity), json.dumps(kept, sort_keys=True).encode())
