"""The one way to open and save an image.

An image is turned upright by its EXIF orientation, in training and in prediction alike.
"""

import io
import os
import struct
import zlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from rewarm import limits
from rewarm.errors import DataError, warn
from rewarm.files.atomic import write_bytes
from rewarm.files.content import recognise
from rewarm.files.paths import PathLike, existing

SUFFIXES = frozenset(
    {".bmp", ".gif", ".jfif", ".jpe", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
)
ImageLike = PathLike | bytes | np.ndarray | Image.Image

# Formats that Pillow decodes itself; others, such as EPS, would start an outside program.
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP")
_SAVING: dict[str, dict[str, Any]] = {"JPEG": {"quality": 95}, "WEBP": {"lossless": True}}
DAMAGE = (OSError, ValueError, SyntaxError, EOFError, RuntimeError, struct.error, Image.DecompressionBombError)
_JPEG_END = b"\xff\xd9"
_PNG_DEPTH, _PNG_HEADER_END = 24, 33
# By EXIF orientation: whether to swap the axes, and then the steps down and across.
_UPRIGHT = {2: (0, 1, -1), 3: (0, -1, -1), 4: (0, -1, 1), 5: (1, 1, 1), 6: (1, 1, -1), 7: (1, -1, -1), 8: (1, -1, 1)}


@dataclass(frozen=True)
class DecodedImage:
    """`pixels` is H x W x C, uint8 or uint16, with C of 1 (grey), 2 (grey, alpha), 3 (RGB) or 4 (RGBA)."""

    pixels: np.ndarray
    profile: bytes | None = None
    dpi: tuple[float, float] | None = None

    @property
    def has_alpha(self) -> bool:
        return self.pixels.shape[2] in (2, 4)

    def plain(self, channels: int = 3) -> np.ndarray:
        """Return H x W x `channels` uint8: grey, RGB or RGBA. With 0, grey stays grey, and alpha goes."""
        pixels = self.pixels[..., :-1] if self.has_alpha else self.pixels
        if channels == 4:
            alpha = self.pixels[..., -1:] if self.has_alpha else np.full((*pixels.shape[:2], 1), 255, np.uint8)
            return np.dstack([self.plain(3), DecodedImage(alpha).plain(1)])
        if pixels.dtype == np.uint16:
            pixels = ((pixels.astype(np.uint32) + 128) // 257).astype(np.uint8)
        if channels == 3 and pixels.shape[2] == 1:
            return pixels.repeat(3, axis=2)
        if channels == 1 and pixels.shape[2] == 3:
            return np.asarray(Image.fromarray(pixels).convert("L"))[..., None]
        return pixels


def open_header(path: Path) -> Image.Image:
    """Pillow loads all its plugins as soon as it tries a format that it has not loaded, so the common ones go first."""
    Image.preinit()
    return Image.open(path, formats=FORMATS)


def is_image(path: Path) -> bool:
    """Judge a file by its header."""
    try:
        with open_header(path):
            return True
    except DAMAGE as error:
        return isinstance(error, Image.DecompressionBombError)


def image_size(path: Path) -> tuple[int, int]:
    """Return the (width, height) of a sound image when it is upright, from its header."""
    with open_header(path) as image:
        return (image.height, image.width) if image.getexif().get(0x0112, 1) in (5, 6, 7, 8) else image.size


def open_image(source: ImageLike, place: str = "") -> DecodedImage:
    """Open a path, encoded bytes, a Pillow image, or an H x W [x C] array (floats are in 0..1)."""
    if isinstance(source, np.ndarray):
        return _from_array(source)
    if not isinstance(source, bytes | str | os.PathLike | Image.Image):
        raise DataError(f"An image is a path, bytes, an array or a Pillow image, not {type(source).__name__}.")
    file = source if isinstance(source, bytes | Image.Image) else existing(source)
    if isinstance(file, Path) and file.is_dir():
        raise DataError(f"{place or file} is a folder, not an image. Pass the images in it one by one.")
    place = place or (str(file) if isinstance(file, Path) else "The image")
    try:
        return _upright(_from_image(file), file, place) if isinstance(file, Image.Image) else _from_file(file, place)
    except UnidentifiedImageError:
        kind = f"is {recognise(file).value}" if isinstance(file, Path) else "is of no known format"
        raise DataError(f"{place} {kind}, not a readable image. Use JPEG, PNG, BMP, GIF, TIFF or WebP.") from None
    except DAMAGE as error:
        raise DataError(f"{place} cannot be decoded: {error}. Replace or remove it.") from error


def _from_file(file: Path | bytes, place: str) -> DecodedImage:
    file = file.read_bytes() if isinstance(file, Path) and file.is_fifo() else file
    with (
        io.BytesIO(file) if isinstance(file, bytes) else file.open("rb") as stream,
        Image.open(stream, formats=FORMATS) as image,
    ):
        limits.require_within(image.width * image.height, limits.IMAGE_PIXELS, f"{place}: the number of pixels")
        # The further frames of a camera's JPEG are its previews and depth maps.
        if image.format != "MPO" and getattr(image, "is_animated", False):
            warn(f"{place} has several frames, and only the first is used.")
        try:
            decoded = _from_image(image)
        except OSError:
            stream.seek(0)
            if image.format not in ("JPEG", "MPO") or (whole := _unended_jpeg(stream.read())) is None:
                raise
            warn(f"{place} lacks the marker that ends a JPEG. All its pixels are there, so it is used.")
            decoded = whole
        stream.seek(_PNG_DEPTH)
        if image.format == "PNG" and stream.read(1) == bytes([16]):
            import imagecodecs  # Pillow keeps only the high bytes of colour

            stream.seek(0)
            decoded = replace(decoded, pixels=np.atleast_3d(imagecodecs.png_decode(stream.read())))
        return _upright(decoded, image, place)


def _unended_jpeg(content: bytes) -> DecodedImage | None:
    """A decoder makes up what is missing before the end marker. If no filling changes a pixel, nothing is."""
    first, second = (
        _from_image(Image.open(io.BytesIO(content + filling + _JPEG_END), formats=["JPEG"]))
        for filling in (b"", bytes(range(1, 255)))
    )
    return first if np.array_equal(first.pixels, second.pixels) else None


def _from_image(image: Image.Image) -> DecodedImage:
    # CMYK's profile describes inks, and the pixels are about to become RGB.
    profile = None if image.mode == "CMYK" else image.info.get("icc_profile")
    if image.mode.startswith("I"):
        pixels = np.asarray(image).clip(0, 65535).astype(np.uint16)
    elif image.mode == "F":
        pixels = _from_array(np.asarray(image)).pixels
    else:
        mode = ("L" if image.mode in ("1", "L", "LA", "La") else "RGB") + "A" * image.has_transparency_data
        pixels = np.asarray(image if image.mode == mode else image.convert(mode))
    dpi = tuple(map(float, image.info.get("dpi", ())))
    return DecodedImage(np.atleast_3d(pixels), profile, dpi if len(dpi) == 2 and 1 < min(dpi) < 2**16 else None)


def _upright(decoded: DecodedImage, image: Image.Image, place: str) -> DecodedImage:
    try:
        # Pillow has passed over any damage while it opened a JPEG, so the block is read afresh.
        Image.Exif().load(image.info.get("exif", b""))
        swap, down, across = _UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1), (0, 1, 1))
    except (*DAMAGE, TypeError):
        warn(f"{place} has damaged EXIF data, so it is used as it is stored, and not turned upright.")
        return decoded
    if (swap, down, across) == (0, 1, 1):
        return decoded
    pixels = decoded.pixels.swapaxes(0, swap)[::down, ::across]
    dpi = (decoded.dpi[1], decoded.dpi[0]) if swap and decoded.dpi else decoded.dpi
    return DecodedImage(np.ascontiguousarray(pixels), decoded.profile, dpi)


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
    write_bytes(path, encode_image(decoded, path.suffix, str(path)), durable=False)


def encode_image(decoded: DecodedImage, suffix: str, place: str = "") -> bytes:
    """Only PNG keeps 16 bits, and JPEG drops alpha."""
    kind = Image.registered_extensions().get(suffix.lower())
    if kind not in FORMATS:
        raise DataError(f"{place or suffix}: cannot write an image of this kind. Use {', '.join(sorted(SUFFIXES))}.")
    pixels = decoded.pixels
    if pixels.dtype == np.uint16:
        if kind == "PNG":
            return _deep_png(decoded)
        pixels = np.rint(pixels / 257).astype(np.uint8)
    if kind in ("JPEG", "PPM"):
        pixels = DecodedImage(pixels).plain(0)
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else np.ascontiguousarray(pixels))
    options = _SAVING.get(kind, {}) | ({"dpi": decoded.dpi} if decoded.dpi else {})
    try:
        image.save(file := io.BytesIO(), kind, icc_profile=decoded.profile, **options)
    except DAMAGE as error:
        raise DataError(f"{place or suffix}: this image cannot be saved as {kind} ({error}). Use PNG.") from error
    return file.getvalue()


def _deep_png(image: DecodedImage) -> bytes:
    """Pillow cannot write 16-bit colour, and imagecodecs writes pixels only."""
    import imagecodecs

    png = bytes(imagecodecs.png_encode(np.ascontiguousarray(image.pixels)))
    chunks = [b"iCCPprofile\0\0" + zlib.compress(image.profile)] if image.profile else []
    if image.dpi:
        chunks.append(b"pHYs" + struct.pack(">2IB", *(round(each / 0.0254) for each in image.dpi), 1))
    framed = (struct.pack(">I", len(each) - 4) + each + struct.pack(">I", zlib.crc32(each)) for each in chunks)
    return b"".join([png[:_PNG_HEADER_END], *framed, png[_PNG_HEADER_END:]])
