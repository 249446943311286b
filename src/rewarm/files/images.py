"""The one way to open and save an image.

An image is turned upright by its EXIF orientation, in training and in prediction alike.
"""

import io
import os
import struct
import warnings
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from rewarm import limits
from rewarm.errors import DataError
from rewarm.files.atomic import replacing, write_bytes
from rewarm.files.content import recognise
from rewarm.files.paths import PathLike, existing

SUFFIXES = frozenset({".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"})
ImageLike = PathLike | bytes | np.ndarray | Image.Image

# Formats that Pillow decodes itself; others, such as EPS, would start an outside program.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP")
_SAVING: dict[str, dict[str, Any]] = {"JPEG": {"quality": 95}, "WEBP": {"lossless": True}}
_DAMAGE = (OSError, ValueError, SyntaxError, EOFError, struct.error, Image.DecompressionBombError)


@dataclass(frozen=True)
class DecodedImage:
    """`pixels` is H x W x C, uint8 or uint16, with C of 1 (grey), 2 (grey, alpha), 3 (RGB) or 4 (RGBA)."""

    pixels: np.ndarray
    profile: bytes | None = None

    @property
    def has_alpha(self) -> bool:
        return self.pixels.shape[2] in (2, 4)

    def plain(self, channels: int = 3) -> np.ndarray:
        """Return H x W x `channels` uint8, RGB or grey, without alpha. With 0, grey stays grey."""
        pixels = self.pixels[..., :-1] if self.has_alpha else self.pixels
        if pixels.dtype == np.uint16:
            pixels = ((pixels.astype(np.uint32) + 128) // 257).astype(np.uint8)
        if channels == 3 and pixels.shape[2] == 1:
            return pixels.repeat(3, axis=2)
        if channels == 1 and pixels.shape[2] == 3:
            return np.asarray(Image.fromarray(pixels).convert("L"))[..., None]
        return pixels


def open_image(source: ImageLike, place: str = "") -> DecodedImage:
    """Open a path, encoded bytes, a Pillow image, or an H x W [x C] array (floats are in 0..1)."""
    if isinstance(source, np.ndarray):
        return _from_array(source)
    if isinstance(source, Image.Image):
        return _from_image(source)
    if not isinstance(source, bytes | str | os.PathLike):
        raise DataError(f"An image is a path, bytes, an array or a Pillow image, not {type(source).__name__}.")
    file = source if isinstance(source, bytes) else existing(source)
    if isinstance(file, Path) and file.is_dir():
        raise DataError(f"{place or file} is a folder, not an image. Pass the images in it one by one.")
    place = place or ("The image" if isinstance(file, bytes) else str(file))
    try:
        with _opened(file, place) as image:
            low_bytes = _low_bytes(image, file, place)
            decoded = _from_image(image)
    except UnidentifiedImageError:
        kind = f"is {recognise(file).value}" if isinstance(file, Path) else "is of no known format"
        raise DataError(f"{place} {kind}, not a readable image. Use JPEG, PNG, BMP, GIF, TIFF or WebP.") from None
    except _DAMAGE as error:
        raise DataError(f"{place} cannot be decoded: {error}. Replace or remove it.") from error
    if low_bytes is None:
        return decoded
    high_bytes = decoded.pixels[..., [0, -1]] if low_bytes.shape[2] == 2 else decoded.pixels
    return DecodedImage(high_bytes.astype(np.uint16) << 8 | low_bytes, decoded.profile)


def _opened(file: Path | bytes, place: str) -> Image.Image:
    with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
        image = Image.open(io.BytesIO(file) if isinstance(file, bytes) else file, formats=_FORMATS)
    limits.require_within(image.width * image.height, limits.IMAGE_PIXELS, f"{place}: the number of pixels")
    return image


def _low_bytes(image: Any, file: Path | bytes, place: str) -> np.ndarray | None:
    """Pillow keeps only the high bytes of a 16-bit colour PNG. Read as little-endian, it gives the low ones."""
    raw = image.tile[0][3] if image.format == "PNG" and image.tile else ""
    if raw not in ("RGB;16B", "RGBA;16B", "LA;16B"):
        return None
    again: Any
    with _opened(file, place) as again:
        again.tile = [again.tile[0]._replace(args="RGBA" if raw == "LA;16B" else raw[:-1] + "L")]
        pixels = _from_image(again).pixels
    return pixels[..., [1, 3]] if raw == "LA;16B" else pixels


def _from_image(image: Image.Image) -> DecodedImage:
    profile = image.info.get("icc_profile")
    if image.getexif().get(0x0112, 1) != 1:
        image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):
        return DecodedImage(np.asarray(image).clip(0, 65535).astype(np.uint16)[..., None], profile)
    if image.mode == "F":
        return _from_array(np.asarray(image))
    mode = ("L" if image.mode in ("1", "L", "LA", "La") else "RGB") + "A" * image.has_transparency_data
    if image.mode == "CMYK":
        profile = None  # it describes inks, and the pixels are about to become RGB
    return DecodedImage(np.atleast_3d(np.asarray(image if image.mode == mode else image.convert(mode))), profile)


def _from_array(array: np.ndarray) -> DecodedImage:
    if array.ndim not in (2, 3) or not array.size or np.atleast_3d(array).shape[2] > 4:
        raise DataError(f"An image array is H x W or H x W x C with up to 4 channels, not {array.shape}.")
    if array.dtype.kind not in "fiub":
        raise DataError(f"An image array holds numbers, not {array.dtype}. Convert it to uint8.")
    if array.dtype not in (np.uint8, np.uint16):
        top = 1 if array.dtype.kind in "fb" else 255
        if not 0 <= array.min() <= array.max() <= top:
            raise DataError(f"An image of {array.dtype} must lie in 0..{top}. Rescale it, or convert it to uint8.")
        array = np.rint(array * (65535.0 if top == 1 else 1)).astype(np.uint16 if top == 1 else np.uint8)
    return DecodedImage(np.atleast_3d(array))


def save_image(path: Path, decoded: DecodedImage) -> None:
    """Save by suffix. Only PNG keeps 16 bits, and JPEG drops alpha."""
    kind = Image.registered_extensions().get(path.suffix.lower())
    if kind not in _FORMATS:
        raise DataError(f"{path}: cannot write an image of this kind. Use {', '.join(sorted(SUFFIXES))}.")
    pixels = decoded.pixels
    if pixels.dtype == np.uint16:
        if kind == "PNG":
            return write_bytes(path, _deep_png(decoded))
        pixels = np.rint(pixels / 257).astype(np.uint8)
    if kind in ("JPEG", "PPM"):
        pixels = DecodedImage(pixels).plain(0)
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else np.ascontiguousarray(pixels))
    with replacing(path, durable=False) as temporary:
        return image.save(temporary, kind, icc_profile=decoded.profile, **_SAVING.get(kind, {}))


def _deep_png(image: DecodedImage) -> bytes:
    """Pillow cannot write 16-bit colour."""
    height, width, channels = image.pixels.shape
    rows = image.pixels.astype(">u2", order="C").view(np.uint8).reshape(height, -1)
    chunks = [b"IHDR" + struct.pack(">2I5B", width, height, 16, (0, 4, 2, 6)[channels - 1], 0, 0, 0)]
    if image.profile:
        chunks.append(b"iCCPprofile\0\0" + zlib.compress(image.profile))
    chunks += [b"IDAT" + zlib.compress(np.pad(rows, ((0, 0), (1, 0))).tobytes()), b"IEND"]
    framed = (struct.pack(">I", len(each) - 4) + each + struct.pack(">I", zlib.crc32(each)) for each in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def images_in(folder: Path) -> list[Path]:
    """Return the images under a folder, in a stable order, leaving hidden files and folders out."""
    found = (each for each in folder.rglob("*") if each.suffix.lower() in SUFFIXES and each.is_file())
    return sorted(each for each in found if not any(part.startswith(".") for part in each.relative_to(folder).parts))
