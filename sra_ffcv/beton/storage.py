"""How one image is stored: as its original JPEG, as a new JPEG, or as raw pixels."""

import zlib
from dataclasses import dataclass

import cv2
import numpy as np
from PIL import Image

from sra_ffcv.beton import pixels
from sra_ffcv.beton.blob import Blob
from sra_ffcv.beton.container import JPEG, PAGE_SIZE, RAW, Stored
from sra_ffcv.errors import InputError, one_line, one_of, whole_number
from sra_ffcv.kernels import turbojpeg

MODES = ("auto", "jpeg", "original", "raw")
SMALL_PIXELS = 96 * 96
_MAX_STORED_SIDE = 65_500  # JPEG's limit, just under the beton's own
_MAX_FILE_BYTES = 2_000_000_000

# An array is uint8 [height, width, 3]. An exception stands for a sample that could not even be fetched.
Source = Blob | bytes | Image.Image | np.ndarray | Exception


@dataclass(frozen=True)
class Storage:
    mode: str = "auto"
    max_side: int | None = 500
    quality: int = 90
    exif_rotation: bool = True

    def __post_init__(self) -> None:
        one_of("storage", self.mode, MODES)
        if self.max_side is not None:
            object.__setattr__(self, "max_side", whole_number("max_side", self.max_side))
        object.__setattr__(self, "quality", whole_number("quality", self.quality))
        if self.quality > 100:
            raise InputError(f"quality must be from 1 to 100, not {self.quality}")
        if self.mode == "original":
            object.__setattr__(self, "max_side", None)

    def store_all(self, sources: list[Source]) -> list[Stored | str]:
        """Each image as stored, or the reason why it is unreadable."""
        results: list[Stored | str] = []
        for source in sources:
            try:
                results.append(self._store(source))
            except MemoryError:
                raise
            except Exception as error:  # Decoders raise errors of any type on damaged files.
                results.append(one_line(error))
        return results

    def _store(self, source: Source) -> Stored:
        if isinstance(source, np.ndarray):
            return self._store_pixels(source, source.shape[1], source.shape[0])
        if isinstance(source, Exception):
            raise source
        if isinstance(source, Image.Image):
            return self._store(pixels.as_viewed(source, self.exif_rotation))
        if isinstance(source, Blob):
            if source.size > _MAX_FILE_BYTES:
                raise ValueError(f"the file is over the limit of {_MAX_FILE_BYTES:,} bytes")
            source = source.read()
        return self._store_file(source)

    def _store_file(self, data: bytes) -> Stored:
        image = pixels.open_image(data)
        width, height = image.size
        if image.format in ("JPEG", "MPO"):
            # JPEG decodes at 1/2, 1/4 or 1/8 scale for less. Twice the target size keeps the result sharp.
            target = self._target(width, height)
            image.draft(None, (2 * target[0], 2 * target[1]))
            upright = not self.exif_rotation or pixels.rotation(image) is None
            plain = upright and image.mode in ("RGB", "L")
            if plain and (stored := self._store_plain_jpeg(data, image.size)):
                return stored
        full, drafted = (width, height), image.size
        array = pixels.as_viewed(image, self.exif_rotation)
        return self._store_pixels(array, *(full if array.shape[1::-1] == drafted else full[::-1]))

    def _store_plain_jpeg(self, data: bytes, drafted: tuple[int, int]) -> Stored | None:
        """The common case, without Pillow's copies. None if the strict decoder does not accept the file."""
        if (size := jpeg_size(data)) is None:
            return None
        width, height = size
        try:
            if self.mode == "original":
                # The smallest scale still reads every bit of the file, so it meets every fault.
                turbojpeg.decode(data, -(-height // 8), -(-width // 8))
                return Stored(JPEG, width, height, data, zlib.crc32(data), shrunk=False)
            array = turbojpeg.decode(data, drafted[1], drafted[0])
        except ValueError:
            return None
        return self._store_pixels(array, width, height)

    def _target(self, width: int, height: int) -> tuple[int, int]:
        if self.max_side is None or max(width, height) <= self.max_side:
            return width, height
        scale = self.max_side / max(width, height)
        return max(1, round(width * scale)), max(1, round(height * scale))

    def _store_pixels(self, array: np.ndarray, full_width: int, full_height: int) -> Stored:
        pixels.check_size(full_width, full_height)
        width, height = self._target(full_width, full_height)
        if max(width, height) > _MAX_STORED_SIDE:
            raise ValueError(f"{width}x{height} has a side over the limit of {_MAX_STORED_SIDE:,} pixels")
        shrunk = (width, height) != (full_width, full_height)
        if shrunk:
            array = cv2.resize(array, (width, height), interpolation=cv2.INTER_AREA)
        if self.mode == "original" and array.nbytes > PAGE_SIZE:
            mode, data = JPEG, _encode_jpeg(array, quality=98, full_colour=True)
        elif self.mode == "jpeg" or (self.mode == "auto" and width * height > SMALL_PIXELS):
            mode, data = JPEG, _encode_jpeg(array, self.quality, full_colour=False)
        else:
            mode, data = RAW, array.tobytes()
        return Stored(mode, width, height, data, zlib.crc32(data), shrunk)


def _encode_jpeg(array: np.ndarray, quality: int, full_colour: bool) -> bytes:
    """Baseline JPEG whose restart interval divides a row of blocks, so that a crop can be decoded alone."""
    blocks = -(-array.shape[1] // (8 if full_colour else 16))
    sampling = cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444 if full_colour else cv2.IMWRITE_JPEG_SAMPLING_FACTOR_420
    settings = [
        *(cv2.IMWRITE_JPEG_QUALITY, quality),
        *(cv2.IMWRITE_JPEG_SAMPLING_FACTOR, sampling),
        *(cv2.IMWRITE_JPEG_RST_INTERVAL, next(count for count in (2, 3, 1) if blocks % count == 0)),
    ]
    done, data = cv2.imencode(".jpg", cv2.cvtColor(array, cv2.COLOR_RGB2BGR), settings)
    if not done:
        raise ValueError("OpenCV could not encode it as JPEG")
    return data.tobytes()


def jpeg_size(data: bytes) -> tuple[int, int] | None:
    """Width and height of an 8-bit baseline or progressive Huffman JPEG, and None for any other kind."""
    at = 2
    while at + 9 <= len(data) and data[at] == 0xFF:
        if data[at + 1] in (0xC0, 0xC1, 0xC2) and data[at + 4] == 8:
            return int.from_bytes(data[at + 7 : at + 9]), int.from_bytes(data[at + 5 : at + 7])
        at += 1 if data[at + 1] == 0xFF else 2 + int.from_bytes(data[at + 2 : at + 4])
    return None
