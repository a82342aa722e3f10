"""megarray.affine against OpenCV and scikit-image, and through warp_affine."""

from functools import partial

import cv2
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from skimage.transform import ProjectiveTransform, SimilarityTransform

import megarray
from megarray import affine


def test_rotation_is_the_inverse_of_opencvs(rng):
    centers = rng.integers(-50, 500, (20, 2)) / 2
    angles, scales = rng.uniform(-720, 720, 20), rng.uniform(0.2, 5, 20)
    expected = [
        cv2.invertAffineTransform(cv2.getRotationMatrix2D(tuple(center), angle, scale))
        for center, angle, scale in zip(centers, angles, scales, strict=True)
    ]
    assert_allclose(affine.rotation(centers, angles, scales), expected, atol=1e-9)


@pytest.mark.parametrize("turns", [-1, 1, 2, 3, 401])
def test_quarter_turns_move_pixels_exactly(rng, turns):
    image = rng.random((5, 8))
    expected = np.rot90(image, turns)
    h, w = expected.shape
    mat = affine.rotation((3.5, 2), 90 * turns, out_center=((w - 1) / 2, (h - 1) / 2))
    assert_array_equal(megarray.warp_affine(image, mat, (h, w)), expected)


@pytest.mark.parametrize("out_shape", [(7, 31), (40, 9), (1, 1)])
def test_resize_matches_opencv(rng, out_shape):
    image = rng.random((13, 17), np.float32)
    actual = megarray.warp_affine(image, affine.resize(image.shape, out_shape), out_shape)
    assert_allclose(actual, cv2.resize(image, out_shape[::-1]), atol=1e-4)


def test_crop_at_its_own_size_is_a_slice(rng):
    image = rng.random((20, 30, 3), np.float32)
    mats = affine.crop([[4, 2, 11, 7], [20, 10, 27, 15]], (5, 7))
    expected = [image[2:7, 4:11], image[10:15, 20:27]]
    assert_array_equal(megarray.warp_affine(image, mats, (5, 7)), expected)


def test_crop_stretches_as_a_resized_slice(rng):
    image = rng.random((40, 50), np.float32)
    actual = megarray.warp_affine(image, affine.crop([5, 8, 45, 29], (9, 16)), (9, 16))
    assert_allclose(actual, cv2.resize(image[8:29, 5:45], (16, 9)), atol=1e-4)


@pytest.mark.parametrize(("shape", "bars"), [((8, 16), (2, 0)), ((16, 8), (0, 2))])
def test_letterbox_centres_the_image_between_bars(rng, shape, bars):
    image = rng.random(shape, np.float32)
    mat = affine.resize(shape, 8, letterbox=True)
    halved = cv2.resize(image, None, fx=0.5, fy=0.5)
    expected = np.pad(halved, [(bar, bar) for bar in bars], constant_values=9)
    assert_allclose(megarray.warp_affine(image, mat, 8, "constant", 9), expected, atol=1e-6)
    assert_array_equal(affine.crop([0, 0, *shape[::-1]], 8, letterbox=True), mat)


def test_a_letterbox_starts_and_ends_on_whole_pixels():
    mat = affine.resize((333, 500), 640, letterbox=True)  # 426.24 rows become 426, from row 107
    corners = affine.map_points(mat, [[-0.5, 106.5], [639.5, 532.5]])
    assert_allclose(corners, [[-0.5, -0.5], [499.5, 332.5]], atol=1e-9)


def test_nearest_breaks_ties_exactly(path):  # opencv#28653
    for size, outputs in [(128, 160), (6, 9), (14, 49), (1000, 300), (22, 99)]:
        row, o = np.arange(size)[None], np.arange(outputs)
        mat = affine.resize(row.shape, (1, outputs))
        out = path.call("warp_affine", row, mat, (1, outputs), interp_mode="nearest")
        assert_array_equal(out[0], (2 * o + 1) * size // (2 * outputs))


@pytest.mark.parametrize(
    ("shape", "short_side", "out_shape", "resized", "crop"),
    [  # Each has the size that torchvision 0.28 resizes to, and the box that it then crops.
        ((375, 500), 256, 224, (256, 341), (58, 16, 282, 240)),
        ((501, 333), 232, (224, 201), (349, 232), (16, 62, 217, 286)),
        ((30, 70), 20, (25, 49), (20, 46), (-1, -2, 48, 23)),
    ],
)
def test_center_box_is_what_torchvision_shows(shape, short_side, out_shape, resized, crop):
    expected = crop * np.tile(np.divide(shape, resized)[::-1], 2)
    assert_allclose(affine.center_box(shape, short_side, out_shape), expected)
    assert_allclose(affine.center_box([shape] * 2, short_side, out_shape), [expected] * 2)


@pytest.mark.parametrize("count", [2, 5, 68])
def test_similarity_matches_scikit_image(rng, count):
    landmarks, template = rng.uniform(0, 900, (6, count, 2)), rng.uniform(0, 112, (count, 2))
    fits = [SimilarityTransform.from_estimate(points, template) for points in landmarks]
    expected = [np.linalg.inv(fit.params)[:2] for fit in fits]
    assert_allclose(affine.similarity(landmarks, template), expected, rtol=1e-8, atol=1e-8)


def test_compose_warps_in_the_order_given(rng):
    image = rng.random((20, 30))
    steps = affine.crop([3, 5, 11, 13], 8), affine.rotation((3.5, 3.5), 90), affine.resize(8, 4)
    expected = cv2.resize(np.rot90(image[5:13, 3:11]), (4, 4))
    assert_allclose(megarray.warp_affine(image, affine.compose(*steps), 4), expected, atol=1e-9)


def test_invert_and_map_points_match_opencv(rng):
    mats, points = rng.normal(size=(7, 2, 3)), rng.normal(size=(7, 4, 2))
    assert_allclose(affine.invert(mats), [cv2.invertAffineTransform(mat) for mat in mats])
    expected = [cv2.transform(xy[None], mat)[0] for mat, xy in zip(mats, points, strict=True)]
    assert_allclose(affine.map_points(mats, points), expected)
    assert_allclose(affine.map_points(mats, points[0, 0])[0], expected[0][0])


def test_translations_and_flips_move_pixels_exactly(rng):
    image = rng.random((5, 8))
    for mat, expected in [
        (affine.translation((3, -1)), np.roll(image, (-1, 3), (0, 1))),
        (affine.flip(image.shape), image[:, ::-1]),
        (affine.flip(image.shape, "vertical"), image[::-1]),
        (affine.flip(image.shape, "both", where=[False, True]), [image, image[::-1, ::-1]]),
    ]:
        assert_array_equal(megarray.warp_affine(image, mat, (5, 8), "wrap"), expected)


def test_a_shear_leans_upright_lines_right_and_raises_level_ones():
    forward = affine.invert(affine.shear((5, 7), [30, 0], [0, 45]))
    moved = affine.map_points(forward, [[5, 4], [8, 7]])
    assert_allclose(moved, [[[5 + 3**0.5, 4], [8, 7]], [[5, 4], [8, 4]]])
    in_turn = affine.compose(affine.shear((5, 7), 30), affine.shear((5, 7), 0, -20))
    assert_allclose(affine.shear((5, 7), 30, -20), in_turn)


def quadrilaterals(rng, count):
    return (SQUARE * 400 + rng.uniform(-90, 90, (count, 4, 2))).astype("float32")


def test_perspective_through_four_points_matches_opencv(rng):
    points, (out_points,) = quadrilaterals(rng, 9), quadrilaterals(rng, 1)
    expected = [cv2.getPerspectiveTransform(out_points, own) for own in points]
    assert_allclose(affine.perspective(points, out_points), expected, rtol=1e-4, atol=1e-8)
    far = points + np.array([5e5, 4e6])  # Map coordinates are so large.
    mats = affine.perspective(far, out_points)
    assert_allclose(affine.map_points(mats, out_points), far, rtol=0, atol=1e-7)


@pytest.mark.parametrize("count", [5, 40])
def test_perspective_through_more_points_matches_scikit_image(rng, count):
    true, out_points = affine.perspective(*quadrilaterals(rng, 2)), rng.uniform(0, 400, (count, 2))
    points = affine.map_points(true, out_points)
    assert_allclose(affine.perspective(points, out_points), true, rtol=1e-8)
    noisy = points + rng.normal(size=(3, count, 2))
    expected = [ProjectiveTransform.from_estimate(out_points, own).params for own in noisy]
    assert_allclose(affine.perspective(noisy, out_points), expected, rtol=1e-6)


def test_3_by_3_matrices_compose_invert_and_map(rng):
    mats, small, points = (rng.normal(size=shape) for shape in [(7, 3, 3), (2, 3), (7, 4, 2)])
    full = np.array([*small, [0, 0, 1]])
    assert_allclose(affine.compose(small, mats, small), full @ mats @ full)
    assert_allclose(affine.invert(mats), np.linalg.inv(mats))
    expected = [cv2.perspectiveTransform(points[k, None], mats[k])[0] for k in range(7)]
    assert_allclose(affine.map_points(mats, points), expected)
    assert not np.isfinite(affine.map_points([[1, 0, 0], [0, 1, 0], [1, 0, -2]], [2, 0])).any()


def test_detections_come_back_from_a_letterbox():
    mat = affine.resize((240, 320), 640, letterbox=True)
    boxes = [[0, 80, 640, 560], [100, 60, 300, 200]]
    assert_array_equal(affine.map_boxes(mat, boxes), [[0, 0, 320, 240], [50, -10, 150, 60]])
    assert_array_equal(affine.map_boxes(mat, boxes, clip_to=(240, 99))[1], [50, 0, 99, 60])
    clipped = affine.map_boxes([mat, mat], boxes, clip_to=[(240, 99), (9, 999)])
    assert_array_equal(clipped[:, 1], [[50, 0, 99, 60], [50, 0, 150, 9]])
    assert_allclose(affine.map_boxes(affine.crop([3, 4, 9, 20], 7), [0, 0, 7, 7]), [3, 4, 9, 20])
    assert affine.map_boxes(mat, []).shape == affine.map_boxes(np.eye(3), []).shape == (0, 4)


@pytest.mark.parametrize("rows", [2, 3])
def test_a_mapped_box_just_holds_its_corners(rng, rows):
    mats = (rng.normal(size=(6, 3, 3)) * [[1], [1], [0.01]] + [[0], [0], [1]] * np.eye(3))[:, :rows]
    boxes = np.sort(rng.uniform(0, 9, (6, 5, 2, 2)), axis=2).reshape(6, 5, 4)
    mapped = affine.map_boxes(mats, boxes)
    for k, i in np.ndindex(6, 5):
        left, top, right, bottom = boxes[k, i] - 0.5
        corners = np.array([[[x, y] for x in (left, right) for y in (top, bottom)]])
        (moved,) = (cv2.transform if rows == 2 else cv2.perspectiveTransform)(corners, mats[k])
        assert_allclose(mapped[k, i] - 0.5, [*moved.min(0), *moved.max(0)])
        assert_allclose(affine.map_boxes(mats, boxes[k, i])[k], mapped[k, i])


def test_a_box_across_the_horizon_is_unbounded():
    mat, box = [[1, 0, 0], [0, 1, 0], [1, 0, -2]], [0, 0, 5, 5]
    assert_array_equal(affine.map_boxes(mat, box), [-np.inf, -np.inf, np.inf, np.inf])
    assert_array_equal(affine.map_boxes(mat, box, clip_to=(4, 6)), [0, 0, 6, 4])


def test_one_item_alone_is_as_in_a_batch(rng):
    pairs, sides, angles = rng.normal(size=(9, 2)), rng.integers(9, 99, (9, 2)), 45 * np.arange(9.0)
    mats, tilts, points = (rng.normal(size=(9, *own)) for own in [(2, 3), (3, 3), (5, 2)])
    boxes = np.concatenate([pairs, pairs + sides], axis=1)
    for function, *arguments in [
        (affine.translation, pairs),
        (affine.flip, sides),
        (affine.rotation, pairs, angles, sides[:, 0]),
        (affine.shear, pairs, angles / 5, -angles / 9),
        (affine.crop, boxes, sides[::-1]),
        (partial(affine.resize, letterbox=True), sides, sides[::-1]),
        (affine.center_box, sides, sides[::-1, 0], sides[::-1]),
        (affine.similarity, points, points[::-1]),
        (affine.perspective, points[:, :4], points[:, 1:]),
        (affine.perspective, points, points[::-1]),
        (affine.compose, mats, tilts, mats),
        (affine.invert, mats),
        (affine.invert, tilts),
        (affine.map_points, tilts, points),
    ]:
        batch = function(*arguments)
        for k, own in enumerate(zip(*arguments, strict=True)):
            for given in own, [x.tolist() for x in own]:
                assert_allclose(function(*given), batch[k], rtol=1e-12, atol=1e-14, strict=True)


def test_a_tiny_scale_is_not_singular():
    assert_allclose(affine.invert([[1e-9, 0, 0], [0, 1e-9, 0]]), [[1e9, 0, 0], [0, 1e9, 0]])


def test_a_missing_point_stays_missing():
    assert_array_equal(affine.map_points(np.eye(2, 3), [[np.nan] * 2, [1, 2]])[:, 0], [np.nan, 1])


def test_leading_axes_broadcast():
    mats = affine.rotation([[[0, 0]], [[5, 6]]], [10, 20, 30], 2)
    assert mats.shape == (2, 3, 2, 3)
    assert_array_equal(mats[1, 2], affine.rotation((5, 6), 30, 2))
    assert_allclose(affine.compose(mats, affine.invert(mats[0]))[0], [np.eye(2, 3)] * 3, atol=1e-15)
    assert affine.crop(np.zeros((0, 4)), 8).shape == (0, 2, 3)
    assert affine.crop([0, 0, 4, 4], [[2, 2], [4, 4]]).shape == (2, 2, 3)


def test_tensors_and_small_integers_give_the_same_float64_matrix():
    torch = pytest.importorskip("torch")
    box = [100, 120, 250, 255]
    for given in torch.tensor(box), np.array(box, np.uint8), np.array(box, ">f2"):
        assert_array_equal(affine.crop(given, (3, 7)), affine.crop(box, (3, 7)), strict=True)
    with pytest.raises(ValueError, match=r"affine\.crop: box .*detach"):
        affine.crop(torch.ones(4, requires_grad=True), 8)


EYE, SQUARE = np.eye(2, 3), np.array([[0, 0], [1, 0], [1, 1], [0, 1]])
LINE = np.arange(6)[:, None] * [0.1, 0.3] + [0, 70]


@pytest.mark.parametrize(
    ("name", "args", "error", "message"),
    [
        ("rotation", ((1, 2, 3), 0), ValueError, r"center must have shape \(\.\.\., 2\)"),
        ("rotation", (1, 0), ValueError, r"center must have shape"),
        ("rotation", ((1, 2), 0, [1, 0]), ValueError, r"scale must be positive; got 0.0 at index"),
        ("rotation", ((1, 2), np.nan), ValueError, "degrees must be finite"),
        ("rotation", ((1, 2), "90"), TypeError, "degrees must be an array of numbers"),
        ("rotation", ((1, 2), [1, 2], [1, 2, 3]), ValueError, r"\(2,\) for degrees, \(3,\) for"),
        ("crop", ([5, 5, 2, 9], 8), ValueError, "left < right"),
        ("crop", ([[0, 0, 1, 1], [0, 0]], 8), ValueError, "box must be an array or a regular list"),
        ("resize", ((4, 4, 3), 8), ValueError, r"in_shape \(height, width\) must have shape"),
        ("resize", (4, (0, 8)), ValueError, "out_shape must be positive"),
        ("center_box", ((4, 4), 0, 2), ValueError, "short_side must be at least 1"),
        ("similarity", (SQUARE, SQUARE[:3]), ValueError, "the same number of points"),
        ("similarity", ([[0.1, 0.1]] * 4, SQUARE), ValueError, "landmarks must hold two different"),
        ("similarity", (SQUARE[::-1], SQUARE), ValueError, "mirror image"),
        ("compose", (EYE, np.eye(4)), ValueError, r"matrix 2 must have shape \(\.\.\., 2, 3\) or"),
        ("compose", (EYE, [[1, 0, np.inf], [0, 1, 0]]), ValueError, "matrix 2 must be finite"),
        ("translation", ((10**400, 0),), TypeError, "offset must be an array of numbers"),
        ("translation", ((True, False),), TypeError, "offset must be real numbers"),
        ("translation", (np.ones(2, "m8[ns]"),), TypeError, "offset must be an array of numbers"),
        ("flip", (8, "left"), ValueError, "direction must be one of"),
        ("shear", ((0, 0), 0, [3, -90]), ValueError, r"degrees_y must lie between.*index \[1\]"),
        ("perspective", (SQUARE[:3], SQUARE[:3]), ValueError, "at least 4"),
        ("perspective", (SQUARE * [1, 0], SQUARE), ValueError, r"\bpoints must .*line"),
        ("perspective", (SQUARE, [*LINE[:3], [5, 0]]), ValueError, "out_points must .*line"),
        ("perspective", (LINE, LINE**2), ValueError, "points must .*line"),
        ("perspective", (LINE**2, LINE), ValueError, "points must .*line"),
        ("invert", ([[1, 2, 3], [4, 5, 6], [7, 8, 9]],), ValueError, "singular"),
        ("map_boxes", (EYE, [1, 2, 3]), ValueError, r"boxes must have shape \(\.\.\., 4\)"),
        ("invert", ([EYE, [[0.1, 0.3, 0], [1, 3, 0]]],), ValueError, r"singular.*index \[1\]"),
        ("invert", (np.zeros((2, 3)),), ValueError, "singular"),
        ("map_points", ([EYE] * 2, np.ones((3, 4, 2))), ValueError, "batch shapes"),
    ],
)
def test_bad_input_is_named(name, args, error, message):
    with pytest.raises(error, match=rf"affine\.{name}: .*{message}"):
        getattr(affine, name)(*args)
