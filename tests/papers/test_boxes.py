import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sra_ffcv.errors import InputError
from sra_ffcv.policy.boxes import apply_with_boxes, augment_with_boxes
from sra_ffcv.policy.operators import OPERATORS
from sra_ffcv.policy.policy import Policy

GEOMETRIC = OPERATORS[:5]
HEIGHT, WIDTH = 90, 131


def mask_of(box, height=HEIGHT, width=WIDTH):
    mask = np.zeros((height, width, 3), np.uint8)
    mask[box[1] : box[3], box[0] : box[2]] = 255
    return mask


def box_around(mask):
    ys, xs = np.nonzero(mask)
    return np.array([xs.min(), ys.min(), xs.max() + 1, ys.max() + 1])


def move(box, *layers, **settings):
    operators = [OPERATORS.index(name) for name, _ in layers]
    return apply_with_boxes(mask_of(box), [box], operators, [m for _, m in layers], **settings)


@pytest.mark.parametrize("name", GEOMETRIC)
@pytest.mark.parametrize("interpolation", ["bilinear", "nearest"])
@pytest.mark.parametrize("ranges", ["paper", "torchvision"])
def test_boxes_agree_with_masks_within_a_pixel(name, interpolation, ranges):
    for magnitude in np.linspace(-1, 1, 21):
        mask, boxes, _ = move((40, 30, 85, 60), (name, magnitude), interpolation=interpolation, ranges=ranges)
        assert np.abs(boxes[0] - box_around(mask[..., 0] >= 100)).max() <= 1


@st.composite
def boxes(draw):
    left, top = draw(st.integers(0, WIDTH - 4)), draw(st.integers(0, HEIGHT - 4))
    return left, top, draw(st.integers(left + 4, WIDTH)), draw(st.integers(top + 4, HEIGHT))


@settings(max_examples=300)
@given(
    boxes(),
    st.lists(st.tuples(st.sampled_from(GEOMETRIC), st.floats(-1, 1)), min_size=1, max_size=3),
    st.sampled_from(["paper", "wide"]),
)
def test_any_chain_holds_the_solid_mask_and_no_more_than_its_blurred_edge(box, layers, ranges):
    """The border can cut a sliver thinner than a pixel, where the mask's extent depends on a threshold."""
    mask, moved, kept = move(box, *layers, ranges=ranges)
    solid, faint = mask[..., 0] >= 192, mask[..., 0] > 0
    outward = np.array([-1, -1, 1, 1])
    if solid.sum() > 1:
        assert len(kept) and (outward * (box_around(solid) - moved[0]) <= 1).all()
    if len(kept):
        assert (outward * (moved[0] - box_around(faint)) <= 1).all()


def test_a_box_is_clipped_dropped_or_left_alone():
    image = np.zeros((100, 200, 3), np.uint8)
    given = [[10, 10, 50, 20], [80, 30, 120, 40], [150, 0, 200, 100], [5, 5, 5, 9], [160.2, 3, 160.6, 3.5]]
    _, boxes, kept = apply_with_boxes(image, given, [OPERATORS.index("TranslateX")], [1.0])
    assert kept.tolist() == [1, 2, 4]
    np.testing.assert_allclose(boxes, [[0, 30, 30, 40], [60, 0, 110, 100], [70.2, 3, 70.6, 3.5]], atol=1e-4)
    for colour in range(5, len(OPERATORS)):
        assert apply_with_boxes(image, given[:3], [colour], [1.0]).boxes.tolist() == given[:3]


def test_boxes_do_not_grow_from_layer_to_layer_and_lost_parts_stay_lost():
    box = (50, 35, 80, 55)
    np.testing.assert_allclose(move(box, ("Rotate", 1), ("Rotate", -1)).boxes[0], box, atol=1e-4)
    there_and_back = move(box, ("TranslateX", 1), ("TranslateX", -1)).boxes[0]
    np.testing.assert_allclose(there_and_back, (0.45 * WIDTH, 35, 80, 55), atol=1e-4)


def test_a_policy_draws_by_seed_epoch_and_index_and_honours_its_ranges():
    box = (60, 38, 72, 52)
    policy = Policy(depth=1, magnitude="uniform", operators=GEOMETRIC[:4], ranges="torchvision", stretch=0.5)
    seen = set()
    for place in [{name: value} for name in ("seed", "epoch", "index") for value in range(1, 9)]:
        place = {"seed": 0, "epoch": 0, "index": 0} | place
        mask, boxes, _ = augment_with_boxes(policy, mask_of(box), [box], **place)
        assert np.abs(boxes[0] - box_around(mask[..., 0] >= 100)).max() <= 1
        assert np.array_equal(mask, augment_with_boxes(policy, mask_of(box), [box], **place).image)
        seen.add(boxes.tobytes())
    assert len(seen) > 18


def test_an_image_without_boxes():
    _, boxes, kept = augment_with_boxes(Policy(), mask_of((0, 0, 5, 5)), [], index=0, epoch=0)
    assert boxes.shape == (0, 4) and np.array([], int)[kept].size == 0


@pytest.mark.parametrize(
    ("boxes", "message"),
    [([[30, 30, 10, 10]], "COCO's"), ([[0, 0, np.nan, 1]], "box 0"), ([1, 2, 3, 4], r"shape \[boxes, 4\]")],
)
def test_bad_boxes_are_refused(boxes, message):
    with pytest.raises(InputError, match=message):
        apply_with_boxes(mask_of((0, 0, 5, 5)), boxes, [0], [0.5])
