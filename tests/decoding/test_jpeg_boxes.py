"""Any box of any JPEG has Pillow's pixels exactly, and no more of the file is decoded than it needs."""

import itertools
import re

import cv2
import numpy as np
import pytest
from decoding.samples import jpeg, scene, show, whole, window
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from sra_ffcv.errors import DamagedSampleError

KINDS = {
    "grey": {"colours": "L"},
    "grey with a sampling factor": {"colours": "L", "subsampling": "4:2:0"},
    **{name: {"subsampling": name} for name in ("4:4:4", "4:2:2", "4:2:0")},
}


def check_box(sample, top, left, height, width):
    shown = show([sample], [window(top, left, height, width)], at_end=bool(top % 2))
    expected = np.asarray(sample.pillow())[top : top + height, left : left + width]
    np.testing.assert_array_equal(shown.pixels[0], expected)
    return shown.library_calls


@settings(max_examples=400)
@given(
    st.integers(1, 70),
    st.integers(1, 150),
    st.sampled_from(list(KINDS)),
    st.sampled_from([5, 50, 90, 100]),
    st.sampled_from([0, 1, 2, 3, 5, 11, 1000]),
    st.booleans(),
    st.data(),
)
def test_any_box(height, width, kind, quality, interval, optimize, data):
    pixels = scene(height, width, seed=height + width)
    sample = jpeg(pixels, quality=quality, restart_marker_blocks=interval, optimize=optimize, **KINDS[kind])
    top, left = data.draw(st.integers(0, height - 1)), data.draw(st.integers(0, width - 1))
    rows, columns = height - top, width - left
    cut = data.draw(st.integers(0, rows - 1)), data.draw(st.integers(0, columns - 1))
    assert check_box(sample, top, left, rows - cut[0], columns - cut[1]) == (width <= 4)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("height", "width"), [(32, 48), (34, 50), (47, 63)])
def test_boxes_that_touch_each_edge_of_the_image_and_of_a_block(kind, height, width):
    sample = jpeg(scene(height, width), restart_marker_blocks=1, **KINDS[kind])
    rows, columns = (itertools.combinations([0, 15, 16, 17, side], 2) for side in (height, width))
    for (top, bottom), (left, right) in itertools.product(rows, columns):
        assert check_box(sample, top, left, bottom - top, right - left) == 0


def test_a_batch_whose_tables_keep_changing():
    choices = [(kind, optimize) for kind in KINDS.values() for optimize in (False, False, True, True)]
    samples = [
        jpeg(scene(40, 56, seed), quality=100 - 4 * seed, optimize=optimize, **kind)
        for seed, (kind, optimize) in enumerate(choices)
    ]
    shown = show(samples, [whole(samples[0])] * len(samples))
    np.testing.assert_array_equal(shown.pixels, [np.asarray(sample.pillow()) for sample in samples])
    assert shown.library_calls == 0


def with_sampling(factor):
    data = cv2.imencode(".jpg", scene(45, 61), [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, factor])[1]
    return jpeg(scene(45, 61))._replace(data=data.tobytes())


def edited(edit):
    sample = jpeg(scene(45, 61), restart_marker_blocks=2)
    return sample._replace(data=edit(sample.data))


RARE = {
    "progressive": lambda: jpeg(scene(45, 61), progressive=True),
    "progressive with markers": lambda: jpeg(scene(45, 61), progressive=True, restart_marker_blocks=2),
    "progressive grey": lambda: jpeg(scene(45, 61), "L", progressive=True),
    "stored as RGB": lambda: jpeg(scene(45, 61), keep_rgb=True),
    "16-bit quantisers": lambda: jpeg(scene(45, 61), quality=-1, qtables=[[3] * 63 + [300]] * 2),
    "4:4:0": lambda: with_sampling(cv2.IMWRITE_JPEG_SAMPLING_FACTOR_440),
    "4:1:1": lambda: with_sampling(cv2.IMWRITE_JPEG_SAMPLING_FACTOR_411),
    "padded markers": lambda: edited(lambda data: data.replace(b"\xff\xd1", b"\xff\xff\xd1")),
    "a video frame without tables": lambda: edited(lambda data: data.replace(b"\xff\xc4", b"\xff\xfe")),
}


@pytest.mark.parametrize("kind", RARE)
def test_rare_kinds_go_to_turbojpeg(kind):
    assert check_box(RARE[kind](), 9, 20, 36, 30) == 1


def test_thumbnails_comments_and_trailing_bytes_are_passed_over():
    thumbnail = jpeg(scene(45, 61, seed=1), restart_marker_blocks=1).data
    sample = jpeg(scene(45, 61), exif=b"Exif\0\0" + thumbnail, comment=b"\xff\xda\xff\xd9")
    assert check_box(sample._replace(data=sample.data + thumbnail + bytes(200)), 9, 20, 36, 30) == 0


def test_a_flat_image_whose_data_is_all_zeros():
    sample = jpeg(np.full((400, 400, 3), 128, np.uint8), optimize=True)
    assert bytes(128) in sample.data
    check_box(sample, 100, 100, 200, 200)


@pytest.mark.parametrize(("height", "width"), [(9, 65_500), (65_500, 9)])
def test_the_longest_sides(height, width):
    sample = jpeg(scene(height, width), restart_marker_blocks=2)
    assert check_box(sample, 1, 1, height - 1, width - 1) == 0


NO_SUCH_CODE = b"\xff\x00" * 8


def test_only_the_intervals_under_the_box_are_decoded():
    sample = jpeg(scene(80, 80), restart_marker_blocks=1)
    header, scan = re.fullmatch(b"(.*?\xff\xda.{12})(.*)", sample.data, re.DOTALL).groups()
    pieces = re.split(b"(\xff[\xd0-\xd9])", scan)
    for unit in set(range(25)) - {7, 8, 12, 13}:
        pieces[2 * unit] = NO_SUCH_CODE
    ruined, box = sample._replace(data=header + b"".join(pieces)), window(17, 33, 30, 30)
    np.testing.assert_array_equal(show([ruined], [box]).pixels[0], np.asarray(sample.pillow())[17:47, 33:63])
    with pytest.raises(DamagedSampleError):
        show([ruined], [window(17, 33, 31, 30)])


def test_without_markers_decoding_stops_after_the_box():
    sample = jpeg(scene(160, 80))
    ruined = sample._replace(data=sample.data[: len(sample.data) // 2] + b"\0" + NO_SUCH_CODE + b"\xff\xd9")
    shown = show([ruined], [window(10, 0, 30, 80)])
    np.testing.assert_array_equal(shown.pixels[0], np.asarray(sample.pillow())[10:40])
    with pytest.raises(DamagedSampleError):
        show([ruined], [whole(sample)])


def test_original_imagenet_files(real_data):
    calls = []
    for path in sorted((real_data / "imagenet-250").glob("*/*")):
        with Image.open(path) as image:
            sample = jpeg(scene(8, 8))._replace(
                data=path.read_bytes(), height=image.height, width=image.width
            )
        calls.append(check_box(sample, 0, 0, sample.height, sample.width))
    assert len(calls) == 250
    assert np.mean(calls) < 0.1
