"""The routes."""

import asyncio
import io
import json
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from importlib import resources
from pathlib import PureWindowsPath
from typing import Any
from urllib.parse import quote

import jinja2
import numpy as np
from fastapi import FastAPI, Request, Response
from fastapi.responses import HTMLResponse, JSONResponse
from starlette.requests import ClientDisconnect

import rewarm
from rewarm.errors import DeviceError, RewarmError
from rewarm.server import fields
from rewarm.server.fields import Upload
from rewarm.server.guard import Guard, Policy
from rewarm.server.service import Service, TooLargeError
from rewarm.tasks.upscale import Size

# One decodes or encodes while the other has the network.
WORKERS = 2

_PAGE = {
    "/": ("page.html", "text/html"),
    "/page.js": ("page.js", "text/javascript"),
    "/page.css": ("page.css", "text/css"),
}
_REFUSALS = {
    400: "The image or a field cannot be used",
    401: "The token is missing or wrong",
    403: "The Host or the Origin is not allowed",
    413: "The body or the number of pixels is over the limit",
    503: "The queue is full, or the device has no memory left",
}
_IMAGE: dict[str, Any] = {"content": {"image/*": {"schema": {"type": "string", "format": "binary"}}}}
_WAIFU2X_SCALES = {1: 1.6, 2: 2.0}

Handler = Callable[[Service, Upload, Any], Response]


def detect(service: Service, upload: Upload, given: fields.DetectFields) -> Response:
    """Find the objects in an image, best first."""
    return _json(service.detect(upload.content, **given.model_dump()))


def classify(service: Service, upload: Upload, given: fields.ClassifyFields) -> Response:
    """Name the likeliest classes of an image."""
    return _json(service.classify(upload.content, given.top))


def upscale(service: Service, upload: Upload, given: fields.UpscaleFields) -> Response:
    """Denoise, enlarge or restyle an image or an animation."""
    size, options = Size(given.scale, given.width, given.height), given.model_dump(include={"noise", "style", "tta"})
    content, kind = service.upscale(upload.content, given.format, size, **options)
    return Response(content, 200, _disposition("inline", upload, f"_upscaled.{kind}"), f"image/{kind}")


def predict(service: Service, upload: Upload, given: fields.PredictFields) -> Response:
    """Give the raw outputs for an image, an .npy or an .npz of named inputs. In JSON, NaN and infinity are null."""
    arrays = service.predict(upload.content, [name for name in given.outputs.split(",") if name])
    if given.format == "json":
        return _json(
            {name: np.where(np.isfinite(each), each, np.array(None)).tolist() for name, each in arrays.items()}
        )
    np.savez(file := io.BytesIO(), **arrays)  # type: ignore[arg-type]
    return Response(file.getvalue(), 200, _disposition("attachment", upload, ".npz"), "application/octet-stream")


def api(service: Service, upload: Upload, given: fields.Waifu2xFields) -> Response:
    """Convert an image with the fields of waifu2x's web service. A url is refused."""
    style = given.style if service.upscaler and service.upscaler.styles else None
    size, tta = Size(_WAIFU2X_SCALES.get(given.scale, 1)), given.tta_level or 1
    content, _ = service.upscale(upload.content, "png", size, noise=given.noise, style=style, tta=tta, depth=8)
    steps = f"_noise{given.noise}" * (given.noise >= 0) + "_scale" * (given.scale > 0)
    ending = f"_waifu2x_{given.style}{steps}_tta_{tta}.png" if steps else ".png"
    how, kind = ("attachment", "application/octet-stream") if given.download else ("inline", "image/png")
    return Response(content, 200, _disposition(how, upload, ending), kind)


_ROUTES: dict[str, tuple[Handler, type[fields.Fields], dict[str, Any]]] = {
    "detect": (detect, fields.DetectFields, {"model": fields.Detections}),
    "classify": (classify, fields.ClassifyFields, {"model": fields.Classes}),
    "upscale": (upscale, fields.UpscaleFields, _IMAGE),
    "predict": (predict, fields.PredictFields, {}),
    "api": (api, fields.Waifu2xFields, _IMAGE),
}


def _json(value: Any, status: int = 200) -> Response:
    # As ASCII, since a label may hold what UTF-8 cannot encode.
    return Response(json.dumps(value, separators=(",", ":")), status, media_type="application/json")


def _disposition(how: str, upload: Upload, ending: str) -> dict[str, str]:
    name = quote((PureWindowsPath(upload.name).stem[:100] or "image") + ending, safe="", errors="replace")
    parameter = f"filename*=UTF-8''{name}" if "%" in name else f'filename="{name}"'
    return {"Content-Disposition": f"{how}; {parameter}"}


def build_app(service: Service, policy: Policy) -> FastAPI:
    # FastAPI's own pages of docs load their scripts from the internet.
    app = FastAPI(title=f"rewarm: {service.name}", version=rewarm.__version__, docs_url=None, redoc_url=None)
    app.add_middleware(Guard, policy=policy)
    for kind in (RewarmError, MemoryError, ClientDisconnect, Exception):
        app.add_exception_handler(kind, _refused)
    # Threads of their own, as each that runs the model keeps memory of its own.
    workers, pool = asyncio.Semaphore(WORKERS), ThreadPoolExecutor(WORKERS, "rewarm-request")
    for name in _ROUTES:
        _add_task(app, service, name, workers, pool)
    _add_pages(app)

    @app.get("/health")
    async def health() -> dict[str, str]:
        """Answers once the model is warm, however long the queue is."""
        return {"status": "ready"}

    @app.get("/model")
    async def model() -> Response:
        """What the model can do, where it runs, and the service's limits."""
        return _json(service.description() | {"max_body": policy.max_body})

    return app


def _add_task(app: FastAPI, service: Service, name: str, workers: asyncio.Semaphore, pool: ThreadPoolExecutor) -> None:
    handler, kind, answer = _ROUTES[name]

    async def endpoint(request: Request) -> Response:
        if name not in service.tasks:
            routes = " or ".join(f"/{each}" for each in service.tasks)
            return JSONResponse({"detail": f"{service.name} cannot serve /{name}. Use {routes}."}, 404)
        upload, given = await fields.read_request(request, kind)
        await asyncio.to_thread(service.check, upload.content, name == "predict")  # a refusal need not wait its turn
        async with workers:
            # Enlarging takes long enough for a client to have left the queue.
            if service.upscaler and await request.is_disconnected():
                raise ClientDisconnect
            return await asyncio.wrap_future(pool.submit(handler, service, upload, given))

    refusals = {status: {"description": text, "model": fields.Refusal} for status, text in _REFUSALS.items()}
    app.post(
        f"/{name}",
        name=name,
        description=handler.__doc__,
        response_class=Response if answer is _IMAGE else JSONResponse,
        responses={200: answer, **refusals},  # type: ignore[dict-item]
        openapi_extra=fields.documented(kind),
        include_in_schema=name in service.tasks,
    )(endpoint)


def _add_pages(app: FastAPI) -> None:
    def text(name: str) -> str:
        return resources.files(__package__).joinpath(name).read_text("utf-8")

    def add_file(path: str, content: str, kind: str) -> None:
        async def endpoint() -> Response:
            return Response(content, media_type=kind)

        app.get(path, include_in_schema=False)(endpoint)

    for path, (name, kind) in _PAGE.items():
        add_file(path, text(name), kind)

    @app.get("/docs", include_in_schema=False)
    async def docs() -> Response:
        return HTMLResponse(jinja2.Template(text("docs.html"), autoescape=True).render(app.openapi()))


async def _refused(_: Request, error: Exception) -> Response:
    if isinstance(error, DeviceError | MemoryError):
        return JSONResponse({"detail": str(error) or "The machine is out of memory. Send a smaller image."}, 503)
    if isinstance(error, RewarmError | ClientDisconnect):
        return _json({"detail": str(error)}, 413 if isinstance(error, TooLargeError) else 400)
    return JSONResponse({"detail": "This is a fault in rewarm. The service's log shows where."}, 500)
