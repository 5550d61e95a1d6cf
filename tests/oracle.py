"""The operators as plain floating-point formulas. Results are not rounded."""

import numpy as np

LUMA = np.array([0.299, 0.587, 0.114])
GEOMETRIC = "ShearX", "ShearY", "TranslateX", "TranslateY", "Rotate"


def picture(seed, height, width, kind="noise"):
    """Noise is the hardest case for rounding. The others reach flat channels and narrow histograms."""
    generator = np.random.default_rng(seed)
    if kind == "flat":
        return np.tile(generator.integers(256, size=3, dtype=np.uint8), (height, width, 1))
    low = generator.integers(200, size=3) if kind == "narrow" else 0
    span = generator.integers(1, 57, size=3) if kind == "narrow" else 256
    return (low + generator.integers(span, size=(height, width, 3))).astype(np.uint8)


def positions(name, m, height, width):
    y, x = np.mgrid[:height, :width].astype(float)
    centre_x, centre_y = (width - 1) / 2, (height - 1) / 2
    cos, sin = np.cos(np.radians(30 * m)), np.sin(np.radians(30 * m))
    return {
        "ShearX": (x + 0.3 * m * (y + 0.5), y),
        "ShearY": (x, y + 0.3 * m * (x + 0.5)),
        "TranslateX": (x + 0.45 * m * width, y),
        "TranslateY": (x, y + 0.45 * m * height),
        "Rotate": (
            centre_x + cos * (x - centre_x) - sin * (y - centre_y),
            centre_y + sin * (x - centre_x) + cos * (y - centre_y),
        ),
    }[name]


def pixels_at(image, x, y, fill):
    height, width, _ = image.shape
    inside = (x >= 0) & (x < width) & (y >= 0) & (y < height)
    found = image[y.clip(0, height - 1).astype(int), x.clip(0, width - 1).astype(int)]
    return np.where(inside[..., None], found, fill)


def bilinear(image, x, y, fill):
    return sum(
        pixels_at(image, column, row, fill) * ((1 - abs(x - column)) * (1 - abs(y - row)))[..., None]
        for column in (np.floor(x), np.floor(x) + 1)
        for row in (np.floor(y), np.floor(y) + 1)
    )


def blurred(image):
    height, width, _ = image.shape
    result = image.copy()
    if min(height, width) > 2:
        around = sum(image[y : height - 2 + y, x : width - 2 + x] for y in range(3) for x in range(3))
        result[1:-1, 1:-1] = (around + 4 * image[1:-1, 1:-1]) / 13
    return result


def equalized(channel):
    counts = np.bincount(channel.ravel(), minlength=256)
    step = (channel.size - counts[channel.max()]) // 255
    return np.minimum((counts.cumsum() - counts + step // 2) // step, 255)[channel] if step else channel


def operate(name, image, m, fill=0):
    v = image.astype(float)
    if name in GEOMETRIC:
        return bilinear(v, *positions(name, m, *image.shape[:2]), np.array(fill))
    bases = {
        "Brightness": lambda: 0,
        "Color": lambda: (v @ LUMA)[..., None],
        "Sharpness": lambda: blurred(v),
        "Contrast": lambda: (v @ LUMA).mean(),
    }
    if name in bases:
        base = bases[name]()
        return (base + (1 + 0.9 * m) * (v - base)).clip(0, 255)
    low, high, step = v.min((0, 1)), v.max((0, 1)), 2 ** (4 * abs(m))
    return {
        "Solarize": lambda: np.where(v >= 256 * (1 - abs(m)), 255 - v, v),
        "Posterize": lambda: np.floor(v / step) * step,
        "Equalize": lambda: np.dstack([equalized(image[..., channel]) for channel in range(3)]),
        "AutoContrast": lambda: np.where(high > low, (v - low) * 255 / np.maximum(high - low, 1), v),
        "Identity": lambda: v,
        "Invert": lambda: 255 - v,
        "SolarizeAdd": lambda: np.where(v < 128, v + 110 * abs(m), v),
    }[name]()


def tolerance(name):
    """The most that a kernel's result may differ from the unrounded formula."""
    return 2.0 if name in GEOMETRIC else 1.0
