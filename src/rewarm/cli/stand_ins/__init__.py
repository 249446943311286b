"""`rewarm run` puts this folder on the path, so that the Python processes that a script starts find the stand-ins."""

import os

_VARIABLE = "REWARM_RUN"


def bequeath(device: str | None, engine: str | None) -> None:
    os.environ[_VARIABLE] = f"{device or ''}/{engine or ''}"


def inherited() -> dict[str, str | None]:
    device, _, engine = os.environ.get(_VARIABLE, "").partition("/")
    return {"device": device or None, "engine": engine or None}
