"""Fuzzing. The file, the scratch memory and the output each border on a page that cannot be touched.

SRA_FFCV_FUZZ_ROUNDS sets the number of mutations of each file.
"""

import io
import os
import re

import numpy as np
import pytest
from decoding.samples import jpeg, raw, scene, show, whole, window
from PIL import Image

from sra_ffcv.errors import DamagedSampleError
from sra_ffcv.kernels import turbojpeg

ROUNDS = int(os.environ.get("SRA_FFCV_FUZZ_ROUNDS", "500"))
FILES = {
    "markers": jpeg(scene(50, 90), restart_marker_blocks=2),
    "no markers": jpeg(scene(50, 90), optimize=True),
    "4:2:2": jpeg(scene(33, 41), subsampling=1, restart_marker_blocks=5, optimize=True),
    "4:4:4": jpeg(scene(33, 41), subsampling=0, quality=100),
    "grey": jpeg(scene(33, 41), "L", restart_marker_blocks=1),
    "progressive": jpeg(scene(33, 41), progressive=True),
}


def mutated(data, generator):
    data, header = bytearray(data), data.index(b"\xff\xda") + 14
    markers = [found.start() for found in re.finditer(b"\xff[^\0]", data)]
    near_a_marker = generator.choice(markers) + generator.integers(10)
    at = min(
        generator.choice([generator.integers(header), generator.integers(len(data)), near_a_marker]),
        len(data) - 1,
    )
    size, elsewhere = 1 << generator.integers(9), generator.integers(len(data))
    match generator.integers(8):
        case 0:
            data[at] ^= 1 << generator.integers(8)
        case 1:
            data[at] = generator.choice([0, 1, 2, 3, 4, 0x11, 0x21, 0x22, 0x7F, 0xFF])
        case 2:
            data[at : at + size] = generator.bytes(size)
        case 3:
            data[at : at + size] = bytes(size)
        case 4:
            data[at : at + size] = b""
        case 5:
            data[at:at] = data[elsewhere : elsewhere + size]
        case 6:
            data[at : at + 2] = 0xFF, generator.integers(0xC0, 0x100)
        case 7:
            data[at:] = b"\xff\xd9"
    return bytes(data)


def outcome(sample, box, **settings):
    try:
        return show([sample], [box], **settings).pixels[0]
    except DamagedSampleError as error:
        assert re.match("sample 0 of the beton is damaged: .", str(error))
        return None


def by_turbojpeg(sample):
    try:
        return turbojpeg.decode(sample.data, sample.height, sample.width)
    except ValueError:
        return None


@pytest.mark.parametrize("name", FILES)
def test_a_mutated_file_gives_an_error_or_pixels_made_of_its_own_bytes(name):
    intact, generator, errors = FILES[name], np.random.default_rng(0), 0
    for _ in range(ROUNDS):
        sample = intact._replace(data=mutated(intact.data, generator))
        top, left = generator.integers(30, size=2)
        box = window(top, left, generator.integers(1, intact.height - top), intact.width - left, (9, 9))
        np.testing.assert_equal(outcome(sample, box, junk=0), outcome(sample, box, junk=0xFF, at_end=False))
        # No decoder sees every change. But what TurboJPEG refuses must not become wrong pixels here.
        if (pixels := outcome(sample, whole(sample))) is None:
            errors += 1
        elif by_turbojpeg(sample) is None:
            np.testing.assert_array_equal(pixels, np.asarray(intact.pillow()))
    assert errors > ROUNDS / 2


@pytest.mark.parametrize("name", FILES)
def test_a_truncated_file_is_refused_whatever_the_crop(name):
    intact = FILES[name]
    size = len(intact.data)
    for kept in {*range(min(size, 640)), *range(0, size, 37), *range(size - 70, size)}:
        assert outcome(intact._replace(data=intact.data[:kept]), window(0, 0, 4, 4)) is None


@pytest.mark.parametrize("lost", [1, 8, 16])
def test_lost_intervals_never_put_other_blocks_under_the_crop(lost):
    sample = jpeg(scene(160, 160), restart_marker_blocks=1)
    markers = [found.start() for found in re.finditer(b"\xff[\xd0-\xd7]", sample.data)]
    data = sample.data[: markers[3]] + sample.data[markers[3 + lost] :]
    assert outcome(sample._replace(data=data), window(40, 40, 20, 20)) is None


@pytest.mark.parametrize("interval", [0, 2])
def test_a_zeroed_disk_sector_is_found_whatever_the_crop(interval):
    sample = jpeg(scene(160, 160), restart_marker_blocks=interval)
    for at in range(1000, len(sample.data) - 512, 1000):
        data = sample.data[:at] + bytes(512) + sample.data[at + 512 :]
        assert outcome(sample._replace(data=data), window(70, 70, 20, 20)) is None


def test_a_file_cannot_borrow_the_tables_of_the_one_before():
    for intact in FILES["markers"], FILES["progressive"]:
        without = intact._replace(data=intact.data.replace(b"\xff\xdb", b"\xff\xfe"))
        with pytest.raises(DamagedSampleError, match=r"sample 1 .*Quantization table"):
            show([intact, without], [whole(intact)] * 2)


def png():
    Image.fromarray(scene(50, 90)).save(file := io.BytesIO(), "PNG")
    return FILES["markers"]._replace(data=file.getvalue())


WRONG = {
    "CMYK": (jpeg(scene(50, 90), "CMYK"), "color conversion"),
    "PNG": (png(), "not a JPEG image of 90x50"),
    "taller than its record": (FILES["markers"]._replace(height=25), "not a JPEG image of 90x25"),
    "narrower than its record": (FILES["markers"]._replace(width=91), "not a JPEG image of 91x50"),
    "a record of 12 GB": (FILES["markers"]._replace(height=65_535, width=65_535), "not a JPEG image"),
    "short raw": (raw(scene(50, 90))._replace(height=51), "not a raw image of 90x51"),
    "an unknown mode": (FILES["markers"]._replace(mode=7), "no stored image"),
    "empty": (FILES["markers"]._replace(data=b""), "no stored image"),
}


@pytest.mark.parametrize("name", WRONG)
def test_the_error_names_the_sample_and_the_cause(name):
    sample, cause = WRONG[name]
    with pytest.raises(DamagedSampleError, match=f"sample 2 of the beton is damaged: .*{cause}") as caught:
        show([FILES["grey"], FILES["markers"], sample, FILES["grey"]], [window(0, 0, 20, 20)] * 4)
    assert caught.value.sample == 2
