"""What is stored for each kind of image, in each storage mode."""

import io
import re
import struct
import zlib

import numpy as np
import pytest
from beton.builders import Conversion, decoded, encoded, photo, picture
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from sra_ffcv.beton.container import JPEG, PAGE_SIZE, RAW
from sra_ffcv.beton.storage import Storage
from sra_ffcv.errors import InputError

PHOTO = photo(0, 40, 56)
GREY = PHOTO[..., :1].repeat(3, axis=2)
ALPHA = np.dstack([PHOTO, picture(1, 40, 56)[..., 0]])
OVER_WHITE = 255 - (255 - PHOTO) * (ALPHA[..., 3:] / 255)
PALETTE = Image.fromarray(PHOTO).quantize(16)
CLEAR_FIRST = np.where(np.asarray(PALETTE)[..., None] == 0, 255, PALETTE.convert("RGB"))
DEEP = PHOTO[..., 0].astype(np.uint16) * 257


def stored(data, mode="raw", **settings):
    (result,) = Storage(mode, **settings).store_all([data])
    assert not isinstance(result, str), result
    return result


def pixels(result):
    if result.mode == JPEG:
        return decoded(result.data)
    return np.frombuffer(result.data, np.uint8).reshape(result.height, result.width, 3)


def exif(orientation):
    tags = Image.Exif()
    tags[0x112] = orientation
    return tags.tobytes()


KINDS = {  # the file, what a viewer shows, and the mean error that the format allows
    "cmyk": (encoded(Image.fromarray(PHOTO).convert("CMYK"), "JPEG", quality=100), PHOTO, 1),
    "grey jpeg": (encoded(PHOTO[..., 0], "JPEG", quality=100), GREY, 1),
    "progressive": (encoded(PHOTO, "JPEG", quality=100, subsampling=0, progressive=True), PHOTO, 1),
    "corrupt exif": (encoded(PHOTO, "JPEG", quality=100, subsampling=0, exif=exif(6)[:12] + b"?"), PHOTO, 1),
    "stray bytes": (
        encoded(PHOTO, "JPEG", quality=100, subsampling=0)[:-2] + b"?" * 40 + b"\xff\xd9",
        PHOTO,
        1,
    ),
    "palette": (encoded(PALETTE), PALETTE.convert("RGB"), 0),
    "clear palette": (encoded(PALETTE, transparency=0), CLEAR_FIRST, 0),
    "alpha": (encoded(ALPHA), OVER_WHITE, 0.5),
    "grey alpha": (encoded(ALPHA[..., ::3]), OVER_WHITE[..., :1], 0.5),
    "one bit": (encoded(PHOTO[..., 0] > 127), 255 * (GREY > 127), 0),
    "16-bit png": (encoded(DEEP), GREY, 0),
    "16-bit tiff": (encoded(DEEP, "TIFF"), GREY, 0),
    "16-bit pgm": (encoded(DEEP, "PPM"), GREY, 0),
    "float tiff": (encoded(PHOTO[..., 0] / np.float32(255), "TIFF"), GREY, 0),
    "webp": (encoded(PHOTO, "WEBP", lossless=True), PHOTO, 0),
    "bmp": (encoded(PHOTO, "BMP"), PHOTO, 0),
    "animation": (encoded(PHOTO, save_all=True, append_images=[Image.fromarray(GREY)]), PHOTO, 0),
}


@pytest.mark.parametrize("mode", ["auto", "original"])
@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_is_stored_as_a_viewer_shows_it(kind, mode):
    data, shown, error = KINDS[kind]
    assert np.abs(pixels(stored(data, mode)) - np.asarray(shown, float)).mean() <= error


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_photographs_are_turned_upright_once(kind, orientation):
    data = encoded(PHOTO, kind, exif=exif(orientation))
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
    assert upright.size == ((40, 56) if orientation > 4 else (56, 40))
    assert np.array_equal(pixels(stored(data, "original")), upright)


def test_rotation_is_off_for_imagenet_and_follows_the_flag(tmp_path):
    data = encoded(photo(0, 1200, 2400), "JPEG", exif=exif(6))
    cases = [
        ("cat", None, True),
        ("cat", False, False),
        ("n01440764", None, False),
        ("n01440764", True, True),
    ]
    for at, (name, flag, turned) in enumerate(cases):
        done = Conversion(tmp_path / str(at), {f"{name}/1.jpg": data}, exif_rotation=flag)
        assert done.betons["train"].image(0).shape == ((500, 250, 3) if turned else (250, 500, 3))


def test_the_default_storage(tmp_path):
    sizes = {"tiny": (32, 32), "usual": (375, 500), "large": (1500, 1000), "thin": (9000, 1)}
    files = {name: encoded(photo(0, *size), "JPEG") for name, size in sizes.items()}
    files["png"] = encoded(photo(0, 200, 200))
    done = Conversion(
        tmp_path, {f"{split}/a/{name}.JPEG": files[name] for split in ("train", "val") for name in files}
    )
    train, val = done.betons["train"], done.betons["val"]
    assert {name[8:-5]: row.item()[:3] for name, row in zip(train.names(), train.images, strict=True)} == {
        "tiny": (RAW, 32, 32),
        "usual": (JPEG, 500, 375),
        "large": (JPEG, 333, 500),
        "thin": (RAW, 1, 500),
        "png": (JPEG, 200, 200),
    }
    assert (train.max_side, val.max_side) == (500, None)
    for index, name in enumerate(val.names()):
        original = files[name[6:-5]]
        assert val.stored_bytes(index) == (decoded(original).tobytes() if "png" in name else original)


@given(width=st.integers(1, 700), height=st.integers(1, 70), quality=st.sampled_from([50, 90]))
def test_restart_intervals_divide_each_row(width, height, quality):
    image = photo(0, height, width)
    data = stored(image, "jpeg", max_side=None, quality=quality).data
    (interval,) = struct.unpack_from(">H", data, data.index(b"\xff\xdd\x00\x04") + 4)
    across, down = -(-width // 16), -(-height // 16)
    assert interval <= 3
    assert across % interval == 0
    assert len(re.findall(rb"\xff[\xd0-\xd7]", data)) == across * down // interval - 1
    assert np.array_equal(decoded(data), decoded(encoded(image, "JPEG", quality=quality)))


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_shrinking_averages_fine_detail(kind):
    stripes = np.tile(np.uint8([0, 255]), (900, 2050))
    assert np.abs(pixels(stored(encoded(stripes, kind))) - 127.5).max() < 16


def test_an_image_larger_than_a_page(tmp_path):
    large = photo(0, 1700, 1700)
    files = {
        "a/1.bmp": encoded(PHOTO, "BMP"),
        "a/2.bmp": encoded(large, "BMP"),
        "a/3.bmp": encoded(GREY, "BMP"),
    }
    beton = Conversion(tmp_path, files, storage="raw", max_side=None).betons["train"]
    assert large.nbytes > PAGE_SIZE
    assert all(np.array_equal(beton.image(at), image) for at, image in enumerate([PHOTO, large, GREY]))
    # Where raw pixels only stand in for the original bytes, they would make a set of phone pictures huge.
    compact = stored(files["a/2.bmp"], "original")
    assert (compact.mode, compact.width) == (JPEG, 1700)
    assert np.abs(pixels(compact) - large.astype(int)).mean() < 1


def claiming(width, height):
    data = bytearray(encoded(PHOTO))
    data[16:24] = struct.pack(">II", width, height)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    return bytes(data)


UNREADABLE = {
    "train/a/cut.jpg": (encoded(picture(0, 99, 99), "JPEG")[:2000], "truncated"),
    "train/a/empty.png": (b"", "empty"),
    "train/a/huge.png": (claiming(30_000, 30_000), "limit of 1 to 300,000,000 pixels"),
    "train/a/page.jpg": (b"<html>Not found</html>", "not an image"),
    "train/a/script.jpg": (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n", "not an image"),
    "val/a/cut.jpg": (encoded(picture(0, 99, 99), "JPEG")[:2000], "truncated"),
    "val/a/depth.tif": (encoded(np.float32([[900, 0]]), "TIFF"), "outside 0 to 1"),
}
MIXED = {name: data for name, (data, _) in UNREADABLE.items()} | {
    f"{split}/a/good.png": encoded(PHOTO) for split in ("train", "val")
}


def test_unreadable_files_stop_the_conversion_and_are_all_listed(tmp_path):
    with pytest.raises(InputError, match=r"7 images cannot be read.*--skip-unreadable") as raised:
        Conversion(tmp_path, MIXED)
    for line, (name, (_, reason)) in zip(str(raised.value).splitlines()[1:], UNREADABLE.items(), strict=True):
        assert re.match(f"  {name}: .*{reason}", line)
    assert not (tmp_path / "out").exists()


def test_skipped_files_are_recorded(tmp_path):
    done = Conversion(tmp_path, MIXED, skip_unreadable=True)
    assert done.named() == {"train": {"train/a/good.png": "a"}, "val": {"val/a/good.png": "a"}}
    recorded = [each["name"] for split in ("train", "val") for each in done.betons[split].sidecar["skipped"]]
    assert recorded == list(UNREADABLE)


def test_every_real_odd_image_converts(tmp_path, real_data):
    done = Conversion(tmp_path, source=real_data / "odd-images", storage="original")
    beton = done.betons["train"]
    images = {name: beton.image(at) for at, name in enumerate(beton.names())}
    assert len(images) == sum("LICENSE" not in path.name for path in real_data.glob("odd-images/*/*"))
    for turned in range(2, 9):
        assert (
            np.abs(images[f"exif/Portrait_{turned}.jpg"] - images["exif/Portrait_1.jpg"].astype(int)).mean()
            < 3
        )
