"""What each route takes and gives. Fields come in the query, or beside the file in a form."""

from dataclasses import dataclass
from typing import Any, Literal, TypeVar
from urllib.parse import parse_qsl

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.requests import Request

_MAX_FIELDS = 32


class Fields(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class DetectFields(Fields):
    threshold: float = Field(default=0.25, ge=0, le=1, description="The lowest score to report.")
    nms: float = Field(default=0.45, ge=0, le=1, description="Drop a box that overlaps a better one by more.")
    resize: Literal["stretch", "letterbox"] | None = Field(default=None, description="By default the model's own.")
    clip: bool = Field(default=True, description="Keep boxes inside the image.")


class ClassifyFields(Fields):
    top: int = Field(default=5, ge=1, description="How many classes to name.")


class UpscaleFields(Fields):
    scale: float | None = Field(default=None, gt=0, description="Any factor. By default the model's own.")
    width: int | None = Field(default=None, gt=0, lt=2**31, description="The result's width, in place of a scale.")
    height: int | None = Field(default=None, gt=0, lt=2**31, description="The result's height, in place of a scale.")
    noise: int | None = Field(default=None, ge=-1, le=3, description="With a folder: the noise level, or -1 for none.")
    style: Literal["art", "photo"] | None = Field(default=None, description="With a folder that has both.")
    tta: int = Field(default=1, description="Average 1, 2, 4 or 8 flips and transposes.")
    format: Literal["png", "jpeg", "webp", "gif"] | None = Field(
        default=None, description="PNG, or an animation's own."
    )


class PredictFields(Fields):
    outputs: str = Field(
        default="", description="Outputs or inner layers, with commas between. By default all outputs."
    )
    format: Literal["json", "npz"] = Field(default="json", description="Nested lists by name, or NumPy's archive.")


class Waifu2xFields(Fields):
    model_config = ConfigDict(extra="ignore")  # its form also sends the names of buttons

    scale: int = Field(default=-1, ge=-1, le=2, description="1 enlarges by 1.6 and 2 by 2. -1 and 0 keep the size.")
    noise: int = Field(default=-1, ge=-1, le=3, description="The noise level, or -1 for none.")
    style: Literal["art", "photo"] = Field(default="art", description="Used if the folder has both.")
    tta_level: int = Field(default=1, description="1, 2, 4 or 8. 0 means 1.")
    download: str = Field(default="", description="Anything here makes the answer an attachment.")


class Detection(BaseModel):
    label: str
    score: float
    box: tuple[float, float, float, float] = Field(description="x0, y0, x1, y1 in the upright image's pixels.")
    index: int


class Detections(BaseModel):
    width: int
    height: int
    detections: list[Detection]


class ClassScore(BaseModel):
    label: str
    score: float
    index: int


class Classes(BaseModel):
    classes: list[ClassScore]


class Refusal(BaseModel):
    detail: str


Kind = TypeVar("Kind", bound=Fields)


@dataclass(frozen=True)
class Upload:
    content: bytes
    name: str = ""


async def read_request(request: Request, kind: type[Kind]) -> tuple[Upload, Kind]:
    upload, form = await _read_body(request)
    given = {name: value for name, value in (*request.query_params.items(), *form.items()) if value}
    if "url" in given:
        raise HTTPException(400, "This service fetches no URL. Download the image, and send it as the field `file`.")
    if not upload.content:
        raise HTTPException(400, "The request holds no image. Send one as the body, or as a form's file.")
    try:
        return upload, kind.model_validate(given)
    except ValidationError as error:
        causes = "; ".join(f"{each['loc'][0]!s:.40}: {each['msg']}" for each in error.errors()[:5])
        raise HTTPException(400, f"{causes}. The fields are {', '.join(kind.model_fields)}.") from None


async def _read_body(request: Request) -> tuple[Upload, dict[str, str]]:
    declared = request.headers.get("content-type", "").lower()
    if declared.startswith("multipart/form-data"):
        async with request.form(max_files=1, max_fields=_MAX_FIELDS) as form:
            files = [each for each in form.values() if isinstance(each, UploadFile)]
            upload = Upload(await files[0].read(), files[0].filename or "") if files else Upload(b"")
            return upload, {name: value for name, value in form.items() if isinstance(value, str)}
    body = await request.body()
    # curl calls any body a form, so only one that is text is taken for one.
    is_text = len(body) < 2**16 and b"=" in body[:40] and body.isascii()
    if is_text and declared.startswith("application/x-www-form-urlencoded"):
        return Upload(b""), dict(parse_qsl(body.decode()))
    return Upload(body), {}


def documented(kind: type[Fields]) -> dict[str, Any]:
    """Return what OpenAPI says of a route's input, which FastAPI cannot see as the body has two forms."""
    fields, binary = kind.model_json_schema()["properties"], {"type": "string", "format": "binary"}
    form = {"type": "object", "required": ["file"], "properties": {"file": binary, **fields}}
    return {
        "parameters": [
            {"name": name, "in": "query", "description": schema["description"], "schema": schema}
            for name, schema in fields.items()
        ],
        "requestBody": {
            "required": True,
            "content": {"application/octet-stream": {"schema": binary}, "multipart/form-data": {"schema": form}},
        },
    }
