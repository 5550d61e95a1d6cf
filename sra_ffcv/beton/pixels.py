"""From an image file of any ordinary kind to the RGB pixels that a viewer shows."""

import contextlib
import functools
import io
import re
import warnings
from collections.abc import Iterator, Sequence

import numpy as np
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError

MAX_PIXELS = 300_000_000
# Raster formats only: Pillow would hand PostScript under an image's name to Ghostscript, which runs it.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "WEBP", "TIFF", "JPEG2000", "AVIF", "TGA")
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


@contextlib.contextmanager
def pillow_settings() -> Iterator[None]:
    """Swap Pillow's pixel limit for ours, refuse truncated files, and mute remarks on damaged metadata."""
    before = Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES
    Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES = None, False
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module=r"PIL\.")
            yield
    finally:
        Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES = before


def open_image(data: bytes) -> ImageFile.ImageFile:
    """Read the header only."""
    if not data:
        raise ValueError("the file is empty")
    try:
        image = Image.open(io.BytesIO(data), formats=_installed_formats())
    except UnidentifiedImageError:
        raise ValueError("not an image in a supported format, or its header is damaged") from None
    check_size(*image.size)
    return image


def check_size(width: int, height: int) -> None:
    if not 0 < width * height <= MAX_PIXELS:
        raise ValueError(f"{width}x{height} is outside the limit of 1 to {MAX_PIXELS:,} pixels")


@functools.cache
def _installed_formats() -> list[str]:
    Image.init()
    return [name for name in _FORMATS if name in Image.OPEN]


def is_published_unrotated(classes: Sequence[str]) -> bool:
    """ImageNet and Food-101, whose published figures come from loaders that ignore EXIF rotation."""
    imagenet = len(classes) > 0 and all(re.fullmatch(r"n\d{8}", name) for name in classes)
    return imagenet or (len(classes) == 101 and {"apple_pie", "waffles"} <= set(classes))


def rotation(image: Image.Image) -> Image.Transpose | None:
    """The turn that the image's metadata asks for."""
    try:
        return _UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # Damaged EXIF and XMP raise errors of any type, and viewers show the image regardless.
        return None


def as_viewed(image: Image.Image, rotate: bool) -> np.ndarray:
    """uint8 [height, width, 3]: deep values scaled, transparency over white, upright if asked."""
    _scale_transparent_colour(image)
    # Loading comes first because Pillow turns a TIFF by itself then, and drops the tag.
    image.load()
    turn = rotation(image) if rotate and image.info else None
    if image.mode == "F" or image.mode.startswith("I"):
        image = _to_eight_bits(image)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    if image.mode != "RGB":
        image = image.convert("RGB")
    return np.asarray(image if turn is None else image.transpose(turn))


def _scale_transparent_colour(image: Image.Image) -> None:
    """Pillow brings a PNG's pixels to 8 bits, but leaves its transparent colour at the file's depth."""
    colour = image.info.get("transparency")
    tiles = getattr(image, "tile", None)
    if colour is None or image.format != "PNG" or not tiles:
        return
    depth = tiles[0].args
    if depth == "RGB;16B":
        image.info["transparency"] = tuple(value >> 8 for value in colour)
    elif (white := {"L;2": 3, "L;4": 15}.get(depth)) and colour <= white:
        image.info["transparency"] = colour * 255 // white


def _to_eight_bits(image: Image.Image) -> Image.Image:
    values = np.asarray(image)
    if image.mode == "F":
        white = 1.0
    else:
        bits = getattr(image, "tag_v2", {}).get(ExifTags.Base.BitsPerSample, (16,))[0]
        white = 2 ** min(bits, 16) - 1
    # 32-bit files have no agreed white. Clipping them would be a guess that nobody sees.
    if not (values.min() >= 0 and values.max() <= white):
        raise ValueError(f"its values lie outside 0 to {white:g}. Save it with 8 or 16 bits per channel")
    grey = np.rint(values * np.float32(255 / white)).astype(np.uint8)
    if "transparency" in image.info:
        grey[values == image.info["transparency"]] = 255
    return Image.fromarray(grey)
