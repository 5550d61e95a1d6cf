"""The 14 operators as OpenCV calls, into buffers that already exist.

Where there are several sensible ways, each is listed, and the benchmark takes the fastest for each size.
"""

import math

import cv2
import numpy as np

LEVELS = np.arange(256, dtype=np.float32)
INVERTED = 255 - np.arange(256, dtype=np.uint8)
LUMA = np.tile(np.float32([0.299, 0.587, 0.114]), (3, 1))
EYE = np.eye(3, dtype=np.float32)
CENTRE = np.float32([[0, 0, 0], [0, 1, 0], [0, 0, 0]])
BLUR = (1 + 4 * CENTRE) / 13


def warp(image, out, matrix):
    cv2.warpAffine(image, np.array(matrix), image.shape[1::-1], out, cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)


def rotate(image, out, m):
    height, width, _ = image.shape
    matrix = cv2.getRotationMatrix2D(((width - 1) / 2, (height - 1) / 2), 30 * m, 1)
    cv2.warpAffine(image, matrix, (width, height), out, cv2.INTER_LINEAR)


def shift_by_blending(image, out, m, axis):
    """A translation is a weighted sum of two slices. This leaves out the blend at the one border line."""
    side = image.shape[axis]
    whole = math.floor(0.45 * m * side)
    weight, start, stop = 0.45 * m * side - whole, max(-whole, 0), min(side - whole - 1, side)
    at = (slice(None),) * axis
    out[*at, :start] = out[*at, stop:] = 0
    first, second = (image[*at, start + shift : stop + shift] for shift in (whole, whole + 1))
    cv2.addWeighted(first, 1 - weight, second, weight, 0, out[*at, start:stop])


def sharpness(image, out, m):
    cv2.filter2D(image, -1, CENTRE + 0.9 * m * (CENTRE - BLUR), out)
    out[0], out[-1], out[:, 0], out[:, -1] = image[0], image[-1], image[:, 0], image[:, -1]


def contrast(image, out, m):
    red, green, blue, _ = cv2.mean(image)
    cv2.addWeighted(
        image, 1 + 0.9 * m, image, 0, -0.9 * m * (0.299 * red + 0.587 * green + 0.114 * blue), out
    )


def solarize(image, out, m):
    table, first = INVERTED[::-1].copy(), math.ceil(256 * (1 - abs(m)))
    table[first:] = INVERTED[first:]
    cv2.LUT(image, table, out)


def posterize(image, out, m):
    step = 2 ** (4 * abs(m))
    cv2.LUT(image, (np.floor(LEVELS / step) * step + 0.5).astype(np.uint8), out)


def per_channel(function):
    return lambda image, out, m: cv2.merge([function(channel) for channel in cv2.split(image)], out)


def autocontrast(image, out, m):
    rows = image.reshape(len(image), -1)
    low = cv2.reduce(rows, 0, cv2.REDUCE_MIN).reshape(-1, 3).min(0).astype(np.float32)
    high = cv2.reduce(rows, 0, cv2.REDUCE_MAX).reshape(-1, 3).max(0)
    scale = 255 / np.maximum(high - low, 1)
    cv2.transform(image, np.column_stack([np.diag(scale), -low * scale]), out)


WAYS = {
    "ShearX": [lambda image, out, m: warp(image, out, [[1, 0.3 * m, 0.15 * m], [0, 1, 0]])],
    "ShearY": [lambda image, out, m: warp(image, out, [[1, 0, 0], [0.3 * m, 1, 0.15 * m]])],
    "TranslateX": [
        lambda image, out, m: warp(image, out, [[1, 0, 0.45 * m * image.shape[1]], [0, 1, 0]]),
        lambda image, out, m: shift_by_blending(image, out, m, 1),
    ],
    "TranslateY": [
        lambda image, out, m: warp(image, out, [[1, 0, 0], [0, 1, 0.45 * m * image.shape[0]]]),
        lambda image, out, m: shift_by_blending(image, out, m, 0),
    ],
    "Rotate": [rotate],
    "Brightness": [lambda image, out, m: cv2.convertScaleAbs(image, out, 1 + 0.9 * m)],
    "Color": [lambda image, out, m: cv2.transform(image, EYE + 0.9 * m * (EYE - LUMA), out)],
    "Sharpness": [sharpness],
    "Contrast": [contrast],
    "Solarize": [solarize],
    "Posterize": [posterize],
    "Equalize": [per_channel(cv2.equalizeHist)],
    "AutoContrast": [
        per_channel(lambda plane: cv2.normalize(plane, plane, 0, 255, cv2.NORM_MINMAX)),
        autocontrast,
    ],
    "Identity": [lambda image, out, m: np.copyto(out, image)],
}


def apply(ways, images, operators, magnitudes, out):
    """As `apply_operators`, with one function for each operator. Identity costs nothing beside another."""
    spares = np.empty((2, *images.shape[1:]), np.uint8)
    for image, result, chosen, strengths in zip(
        images, out, operators.tolist(), magnitudes.tolist(), strict=True
    ):
        layers = [layer for layer in zip(chosen, strengths, strict=True) if layer[0] != 13] or [(13, 0)]
        for number, (operator, magnitude) in enumerate(layers, 1):
            target = result if number == len(layers) else spares[number & 1]
            ways[operator](image, target, magnitude)
            image = target
