import itertools
import tracemalloc

import numpy as np
import pytest
import shapely
import torch

import boxcull
from benchmarks import scenes, tile_scenes
from benchmarks.matching import precision_and_recall
from boxcull import Detections, InputError, merge_tiles
from tests.reference.overlap import overlap

PAIR = np.array([[0, 0, 640, 640], [512, 0, 1152, 640]])
TWICE = [Detections([[550, 80, 590, 120]], [0.9]), Detections([[38, 80, 78, 120]], [0.8])]


@pytest.mark.parametrize("corners_known", [False, True])
@pytest.mark.parametrize(("size", "tile_overlap"), [(256, 32), (400, 0), (400, 5), (1024, 512)])
@pytest.mark.parametrize(
    ("noise", "short", "iou", "share"), [(0, 0, 0.999, 0.9), (1, 0.015, 0.5, 0.985)]
)
def test_tiles_give_back_the_scene(corners_known, size, tile_overlap, noise, short, iou, share):
    truth, tiles, windows = tile_scenes.generated(size, tile_overlap, noise, short)
    merged = merge_tiles(tiles, windows if corners_known else windows[:, :2])
    assert min(precision_and_recall(merged.boxes, truth, iou)) >= share
    assert precision_and_recall(merged.boxes, truth[-16:], 0.9)[1] == 1  # Those that span tiles.


def _seen_perfectly(seed):
    """A random grid, and each tile's part of each object. Some objects stand in regular rows."""
    rng = np.random.default_rng(seed)
    size = rng.choice([100, 256, 640])
    ends = (size * rng.uniform(1, 3.5, 2)).astype(int)
    windows = boxcull.tile_grid(ends[::-1], size, rng.choice([0, 1, 2, 4, 8, 16, size // 2]))
    centres = rng.uniform(0, ends, (40, 2))
    halves = size * np.exp(rng.uniform(-4, -0.3, (40, 2)))
    if seed % 3 == 0:
        centres[:20], halves[:20] = centres[0] * [0, 1], size * 0.07
        centres[:20, 0] += (np.arange(20) + rng.random()) * size * 0.15
    truth = np.stack([centres - halves, centres + halves], 1).clip(0, ends)
    truth = truth[(truth[:, 0] < truth[:, 1]).all(axis=1)]
    truth = truth[boxcull.nms(truth.reshape(-1, 4), np.ones(len(truth)), 0.3)]
    scores, tiles = np.linspace(0.9, 0.6, len(truth)), []
    for start, stop in windows.reshape(-1, 2, 2):
        parts = truth.clip(start, stop) - start
        is_seen = (parts[:, 0] < parts[:, 1]).all(axis=1)
        tiles.append(Detections(parts[is_seen].reshape(-1, 4), scores[is_seen]))
    return Detections(truth.reshape(-1, 4), scores), tiles, windows


def _face_each_other_across_a_seam(boxes, windows):
    """Two such objects look like the pieces of one, from a detector that stops short of edges."""
    margin = (windows[0, 2] - windows[0, 0]) * 0.02
    for axis in range(2):
        lows, highs = boxes[:, axis], boxes[:, axis + 2]
        in_line = boxes[:, 1 - axis, None] < boxes[:, 3 - axis]
        in_line = in_line & in_line.T
        for start, stop in itertools.product(set(windows[:, axis]), set(windows[:, axis + 2])):
            before = (stop - margin <= highs) & (highs <= min(start, stop))
            after = (max(start, stop) <= lows) & (lows <= start + margin)
            if in_line[np.ix_(before, after)].any():
                return True
    return False


@pytest.mark.parametrize(
    ("columns", "options"), [(4, {}), (2, {}), (4, {"iou_threshold": 0.9}), (4, {"margin": 0})]
)
def test_a_perfect_detector_gives_back_the_scene_exactly(columns, options):
    checked = 0
    for seed in range(200):
        truth, tiles, windows = _seen_perfectly(seed)
        if "margin" in options or not _face_each_other_across_a_seam(truth.boxes, windows):
            merged = merge_tiles(tiles, windows[:, :columns], **options)
            assert merged.scores.tolist() == truth.scores.tolist(), seed
            np.testing.assert_allclose(merged.boxes, truth.boxes, atol=1e-9, err_msg=str(seed))
            checked += 1
    assert checked > 180


@pytest.mark.parametrize(
    ("start", "end", "score"),
    [(640, 635, 0.8), (640, 640, 0.4), (636, 635, 0.8), (636, 636, 0.8), (636, 637, 0.4)],
)
def test_a_score_is_halved_only_if_the_next_tile_missed_something(start, end, score):
    tiles = [Detections([[500, 100, end, 300]], [0.8]), Detections([])]
    merged = merge_tiles(tiles, [[0, 0, 640, 640], [start, 0, start + 640, 640]])
    assert merged.scores.tolist() == [score]


@pytest.mark.parametrize("box_format", ["xyxy", "rotated_deg", "quad", "polygon", "mask"])
@pytest.mark.parametrize("end", [197, 198, 199, 200])
def test_an_object_that_ends_within_a_thin_seam(box_format, end):
    windows = np.array([[0, 0, 200, 200], [196, 0, 396, 200]])
    truth = shapely.box([100, end + 1], 50, [end, 300], 150)
    merged = merge_tiles([_as_seen(truth, w, box_format) for w in windows], windows)
    boxes = sorted(boxcull.convert(merged.boxes, box_format, "xyxy").tolist())
    np.testing.assert_allclose(boxes, shapely.bounds(truth), atol=1e-6)
    assert merged.scores.min() >= 0.5


def test_real_tiles_are_as_good_as_the_uncut_images():
    if not tile_scenes.MOSAIC.exists():
        pytest.skip(f"no real detector output in {scenes.DATA}")
    by_scene, windows = tile_scenes.mosaics(masks=True)
    merged = {image: merge_tiles(tiles, windows) for image, tiles in by_scene.items()}
    box_ap, mask_ap = tile_scenes.mosaic_ap(merged)
    assert box_ap >= 27.7
    assert mask_ap >= 27.2


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("threshold", [0, 0.3, 0.5])
def test_the_best_matches_join_first(seed, threshold):
    """Beside a search of all pairs, on 81 tiles. With no margin, no side is extended."""
    rng, windows = np.random.default_rng(seed), boxcull.tile_grid((500, 500), 100, 50)
    tile, labels = np.sort(rng.integers(81, size=900)), rng.integers(2, size=900)
    corners = rng.uniform(0, 60, (900, 2)) + windows[tile, :2]
    boxes, scores = np.hstack([corners, corners + rng.uniform(20, 40, (900, 2))]), rng.random(900)
    matches = []
    for one, other in itertools.combinations(range(81), 2):
        seam = np.maximum(*windows[[one, other], :2]), np.minimum(*windows[[one, other], 2:])
        if (seam[0] < seam[1]).all():
            a, b = np.flatnonzero(tile == one), np.flatnonzero(tile == other)
            views = boxes.reshape(-1, 2, 2).clip(*seam).reshape(-1, 4)
            agreement = overlap(views[a], views[b]) * (labels[a, None] == labels[b])
            matches += [
                (-agreement[i, j], a[i], b[j]) for i, j in np.argwhere(agreement > threshold)
            ]
    objects = [frozenset([row]) for row in range(900)]
    for _, a, b in sorted(matches):
        if not set(tile[[*objects[a]]]) & set(tile[[*objects[b]]]):
            for row in (joined := objects[a] | objects[b]):
                objects[row] = joined
    batch = Detections(boxes, scores, labels, tile, columns={"row": np.arange(900)})
    merged = merge_tiles(batch, windows, coordinates="scene", iou_threshold=threshold, margin=0)
    assert set(merged.columns["row"]) == {max(rows, key=scores.__getitem__) for rows in objects}


@pytest.mark.parametrize("origins", [PAIR, PAIR[:, :2]])
@pytest.mark.parametrize("short", [0, 5, 30])
def test_a_piece_that_stops_short_of_the_edge_is_no_whole_view(origins, short):
    left = Detections([[400, 100, 640 - short, 300]], [0.9])
    merged = merge_tiles([left, Detections([[0, 100, 488, 300]], [0.8])], origins)
    assert (merged.boxes.tolist(), merged.scores.tolist()) == ([[400, 100, 1000, 300]], [0.9])


def test_the_margin_is_honoured():
    tiles = [Detections([[560, 100, 615, 300]], [0.9]), Detections([[0, 100, 300, 300]], [0.8])]
    abutting = [[0, 0, 640, 640], [640, 0, 1280, 640]]
    assert len(merge_tiles(tiles, abutting)) == 2
    assert merge_tiles(tiles, abutting, margin=30).boxes.tolist() == [[560, 100, 940, 300]]


def test_a_small_object_inside_a_cut_one_is_spared():
    left = Detections([[20, 10, 100, 90], [84, 40, 94, 50]], [0.9, 0.5], columns={"id": [1, 2]})
    right = Detections([[0, 10, 70, 90], [4, 40, 14, 50]], [0.8, 0.6], columns={"id": [3, 4]})
    merged = merge_tiles([left, right], [[0, 0], [80, 0]])
    assert merged.boxes.tolist() == [[20, 10, 150, 90], [84, 40, 94, 50]]
    assert (merged.scores.tolist(), merged.columns["id"].tolist()) == ([0.9, 0.6], [1, 4])


def test_a_whole_view_beats_a_better_scoring_piece():
    piece, whole = Detections([[85, 9, 100, 52]], [0.9]), Detections([[6, 10, 40, 50]], [0.5])
    merged = merge_tiles([piece, whole], [[0, 0, 100, 100], [80, 0, 180, 100]])
    assert (merged.boxes.tolist(), merged.scores.tolist()) == ([[86, 10, 120, 50]], [0.9])


def test_whole_views_are_averaged_by_score():
    tiles = [Detections([[550, 80, 590, 120]], [0.75]), Detections([[42, 80, 82, 120]], [0.25])]
    assert merge_tiles(tiles, PAIR).boxes.tolist() == [[551, 80, 591, 120]]


def test_only_a_fragment_loses_half_its_score():
    """The scene's own border cuts nothing, and the second tile saw nothing."""
    boxes = [[500, 100, 636, 300], [0, 400, 99, 640], [550, 400, 600, 500], [600, 0, 640, 50]]
    merged = merge_tiles([Detections(boxes, [0.9, 0.8, 0.7, -2]), Detections([])], PAIR)
    assert merged.scores.tolist() == [0.8, 0.7, 0.45, -3]


def test_labels_and_boxes_of_one_tile_stay_apart():
    twins = Detections([[10, 10, 20, 20]] * 2, [0.9, 0.8], [0, 0])
    other = Detections([[10, 10, 20, 20]], [0.7], [1])
    assert len(merge_tiles([twins, Detections([]), other], [[0, 0]] * 3)) == 3
    assert len(merge_tiles([], [])) == len(merge_tiles([Detections([])] * 2, PAIR)) == 0


def test_a_huge_slide_keeps_sub_pixel_precision():
    box = np.float32([[10.001, 20.002, 30.003, 40.004]])
    merged = merge_tiles([Detections(box, [1])], np.float32([[199_000, 198_000]]))
    np.testing.assert_allclose(merged.boxes - [199_000, 198_000] * 2, box, rtol=0, atol=1e-9)


def test_the_outermost_box_of_a_sparse_tile_is_not_taken_for_a_piece():
    tiles = [Detections([[520, 100, 560, 140]], [0.9]), Detections([[3, 90, 188, 300]], [0.8])]
    assert len(merge_tiles(tiles, [[0, 0], [512, 0]])) == 2
    tiles = [Detections([[20, 20, 60, 60]], [0.9]), Detections([[20, 20, 50, 50]], [0.8])]
    assert merge_tiles(tiles, [[0, 0], [512, 0]]).scores.tolist() == [0.9, 0.8]


@pytest.mark.parametrize("unit", [1, 1 / 256])
def test_small_objects_on_either_side_of_a_seam_stay_apart(unit):
    boxes = np.array([[[240, 100, 252, 112]], [[4, 100, 16, 112]]]) * unit
    windows = np.array([[0, 0, 256, 256], [256, 0, 512, 256]]) * unit
    assert len(merge_tiles([Detections(box, [1]) for box in boxes], windows)) == 2


@pytest.mark.parametrize("columns", [2, 4])
@pytest.mark.parametrize("frame_first", [False, True])
def test_a_pass_over_the_full_frame(columns, frame_first):
    windows = np.array([*PAIR, [1024, 0, 1664, 640], [0, 0, 1664, 640]])[:, :columns]
    large, small = [200, 100, 1500, 500], [700, 200, 760, 260]
    views = [[200, 100, 640, 500]], [[0, 100, 640, 500], [188, 200, 248, 260]], [[0, 100, 476, 500]]
    tiles = [
        *(Detections(boxes, [0.9] * len(boxes)) for boxes in views),
        Detections([large], [0.7]),
    ]
    step = -1 if frame_first else 1
    merged = merge_tiles(tiles[::step], windows[::step])
    assert (sorted(merged.boxes.tolist()), merged.scores.tolist()) == ([large, small], [0.9, 0.9])


@pytest.mark.parametrize("columns", [2, 4])
@pytest.mark.parametrize(("scale", "corner"), [(1e-6, [-122.4, 37.7]), (0.3, [5e5, 4.6e6])])
def test_placed_boxes_at_any_scale(columns, scale, corner):
    _, tiles, windows = tile_scenes.generated(400, 80)
    placed = [
        tile.replace(boxes=(tile.boxes + np.tile(window[:2], 2)) * scale + corner * 2)
        for tile, window in zip(tiles, windows, strict=True)
    ]
    on_map = (windows * scale + corner * 2)[:, :columns]
    merged, expected = merge_tiles(placed, on_map, coordinates="scene"), merge_tiles(tiles, windows)
    np.testing.assert_allclose((merged.boxes - corner * 2) / scale, expected.boxes, atol=1e-6)
    with pytest.raises(InputError, match="coordinates='scene'"):
        merge_tiles(placed, on_map)
    with pytest.raises(InputError, match="coordinates='tile'"):
        merge_tiles(tiles, windows[:, :columns], coordinates="scene")


def test_disjoint_boxes_never_merge_for_want_of_origins():
    tiles = [Detections([[x, 50.001, x + 0.001, 50.002]], [1]) for x in (10.001, 10.003)]
    assert len(merge_tiles(tiles, [[0, 0], [0, 0]])) == 2


def _named(ids, tiles=TWICE):
    return [t.replace(image_ids=[i] * len(t)) for t, i in zip(itertools.cycle(tiles), ids)]


@pytest.mark.parametrize(
    ("ids", "scenes"),
    [
        ([0, 1], None),
        (["s_0_0", "s_512_0"], ["s"]),
        (["a/P1__640__0___0.txt", "a/P1__640__512___0.txt"], ["a/P1"]),
        (["a_0_0_640_640", "a_512_0_1152_640", "b_0_0_640_640", "b_512_0_1152_640"], ["a", "b"]),
        (["b", "b", "a", "a"], ["a", "b"]),
        ([0, 0, 1, 1], [0, 1]),
    ],
)
def test_image_ids_in_a_list_name_scenes_or_tiles(ids, scenes):
    merged = merge_tiles(_named(ids), np.tile(PAIR, (len(ids) // 2, 1)))
    assert merged.boxes.tolist() == [[550, 80, 590, 120]] * len(scenes or [0])
    assert scenes == (scenes and merged.image_ids.tolist())


LEFT, RIGHT = Detections([[400, 100, 640, 300]], [0.9]), Detections([[0, 100, 488, 300]], [0.8])
WHOLE, NOTHING = Detections([[400, 100, 1000, 300]], [0.7]), Detections([])
FRAME, THIRD = [0, 0, 1152, 640], [1024, 0, 1664, 640]


@pytest.mark.parametrize("columns", [2, 4])
@pytest.mark.parametrize(
    ("tiles", "ids", "windows", "expected"),
    [
        ([LEFT, RIGHT, NOTHING, NOTHING], "aaaa", [*PAIR, *PAIR], [("a", 1000, 0.9)]),
        ([LEFT, RIGHT, WHOLE], [0, 1, 0], [*PAIR, FRAME], [(None, 1000, 0.9)]),
        ([LEFT, RIGHT, WHOLE], [0, 1, 2], [*PAIR, FRAME], [(None, 1000, 0.9)]),
        ([WHOLE, LEFT, RIGHT], [0, 0, 1], [FRAME, *PAIR], [(None, 1000, 0.9)]),
        ([WHOLE, LEFT, RIGHT], [0, 1, 2], [FRAME, *PAIR], [(None, 1000, 0.9)]),
        ([LEFT, RIGHT], [0.0, 1.0], PAIR, [(None, 1000, 0.9)]),
        ([LEFT, NOTHING], ["P_0_0", ""], PAIR, [("P", 640, 0.45)]),
        ([LEFT, LEFT], [0, 1], [PAIR[0], FRAME], [(0, 640, 0.9), (1, 640, 0.9)]),
        ([LEFT, RIGHT, LEFT], [0, 0, 1], [*PAIR, PAIR[0]], [(0, 1000, 0.9), (1, 640, 0.9)]),
        (
            [LEFT, RIGHT, NOTHING, LEFT],
            [0, 0, 0, 1],
            [*PAIR, THIRD, PAIR[0]],
            [(0, 1000, 0.9), (1, 640, 0.9)],
        ),
        (
            [LEFT, LEFT, RIGHT, RIGHT],
            [0, 1, 0, 1],
            PAIR.repeat(2, axis=0),
            [(0, 1000, 0.9), (1, 1000, 0.9)],
        ),
        (
            [LEFT, RIGHT, LEFT, NOTHING],
            ["P_0_0", "P_512_0", "Q_0_0", ""],
            [*PAIR, *PAIR],
            [("P", 1000, 0.9), ("Q", 640, 0.45)],
        ),
    ],
)
def test_ids_beside_empty_tiles_and_full_frames(columns, tiles, ids, windows, expected):
    merged = merge_tiles(_named(ids, tiles), np.array(windows)[:, :columns])
    scenes = [None] * len(merged) if merged.image_ids is None else merged.image_ids.tolist()
    assert list(zip(scenes, merged.boxes[:, 2], merged.scores, strict=True)) == expected


def test_a_box_may_hang_out_of_its_tile():
    """As a whole body does, when only the head is seen."""
    body = Detections([[20, 600, 200, 1100]], [0.8])
    assert merge_tiles([NOTHING, body], PAIR).boxes.tolist() == [[532, 600, 712, 1100]]


def test_origins_close_together_are_no_sign_of_placed_boxes():
    tiles = [Detections([[x, 300, x + 100, 400]], [0.9]) for x in (300, 290)]
    assert merge_tiles(tiles, [[0, 0], [10, 0]]).boxes.tolist() == [[300, 300, 400, 400]]


def test_batches_whole_or_split():
    _, tiles, windows = tile_scenes.generated(640, 128)
    expected = merge_tiles(tiles, windows).boxes
    batch = Detections.concat(_named(range(len(tiles)), tiles))
    np.testing.assert_array_equal(merge_tiles(batch[::-1], windows).boxes, expected)
    split = _named(np.arange(len(tiles)) % 8, tiles)
    np.testing.assert_array_equal(merge_tiles(split, windows).boxes, expected)


def test_scenes_in_one_list_are_merged_as_each_would_be_alone():
    nothing, fragment = Detections([]), Detections([[500, 100, 640, 300]], [0.8])
    tiles = _named("aabbcc", [fragment, nothing, nothing, TWICE[1], fragment, nothing])
    merged = merge_tiles(tiles, np.tile(PAIR, (3, 1)))
    assert (merged.image_ids.tolist(), merged.scores.tolist()) == ([*"abc"], [0.4, 0.8, 0.4])
    both = [Detections.concat(_named("ab", [tile])) for tile in TWICE]
    assert merge_tiles(both, PAIR).image_ids.tolist() == ["a", "b"]


def test_tensors_and_formats_come_back():
    tiles = [
        Detections(
            torch.tensor(boxcull.convert(t.boxes, "xyxy", "cxcywh")).float(),
            torch.ones(1).half(),
            [3],
            box_format="cxcywh",
        )
        for t in TWICE
    ]
    merged = merge_tiles(tiles, torch.tensor(PAIR))
    assert merged.boxes.tolist() == [[570, 100, 40, 40]]
    dtypes = merged.boxes.dtype, merged.scores.dtype, merged.labels.dtype
    assert dtypes == (torch.float64, torch.float16, torch.int64)


def test_tiles_that_were_not_suppressed_take_linear_memory():
    tiles = [tile[np.zeros(4000, int)] for tile in TWICE]
    merge_tiles(TWICE, PAIR)
    tracemalloc.start()
    merged = merge_tiles(tiles, PAIR)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(merged) == 4000
    assert peak < 8000 * 1000


# Other shapes


def _as_seen(shapes, window, box_format):
    """Shapely geometries, as a detector of that format sees them in a tile."""
    pieces = shapely.intersection(shapes, shapely.box(*window))
    pieces = shapely.transform(
        pieces[shapely.area(pieces) > 30], lambda points: points - window[:2]
    )
    if box_format == "mask":
        ys, xs = np.ogrid[: window[3] - window[1], : window[2] - window[0]]
        seen = [shapely.contains_xy(piece, xs + 0.5, ys + 0.5) for piece in pieces]
    else:
        seen = boxcull.convert(pieces, "polygon", box_format)
    return Detections(seen, np.linspace(0.5, 0.9, len(pieces)), box_format=box_format)


@pytest.mark.parametrize("box_format", ["rotated_deg", "rotated_rad", "quad", "polygon", "mask"])
@pytest.mark.parametrize("tile_overlap", [0, 40])
def test_ships_moored_side_by_side_across_a_seam(box_format, tile_overlap):
    ships = [[200 + 3 * i, 70 + 26 * i, 150, 14, 40] for i in range(3)] + [[180, 20, 20, 8, 0]]
    truth = shapely.polygons(boxcull.convert(ships, "rotated_deg", "polygon"))
    windows = np.array(
        [[0, 0, 200 + tile_overlap // 2, 200], [200 - tile_overlap // 2, 0, 400, 200]]
    )
    merged = merge_tiles([_as_seen(truth, w, box_format) for w in windows], windows)
    assert (merged.box_format, len(merged)) == (box_format, 4)
    whole = _as_seen(truth, np.array([0, 0, 400, 200]), box_format)
    assert boxcull.iou(whole.boxes, merged.boxes, box_format=box_format).max(axis=1).min() > 0.99
    assert merged.scores.min() >= 0.5


@pytest.mark.parametrize("box_format", ["rotated_deg", "quad", "polygon"])
def test_neighbours_whose_bounds_agree_stay_apart(box_format):
    ships = [[570, 300, 120, 8, 45]], [[64, 294, 120, 8, 45]]
    tiles = [
        Detections(boxcull.convert(ship, "rotated_deg", box_format), [1], box_format=box_format)
        for ship in ships
    ]
    assert len(merge_tiles(tiles, PAIR)) == 2
    if box_format == "polygon":
        assert len(merge_tiles(tiles, PAIR, iou_type="bbox")) == 1


def test_circles_are_kept_once():
    tiles = [Detections([[x, 100, 10]], [0.9], box_format="circle") for x in (570, 59)]
    assert merge_tiles(tiles, PAIR).boxes.tolist() == [[570, 100, 10]]


@pytest.mark.parametrize("iou_type", [None, "segm"])
@pytest.mark.parametrize("columns", [2, 4])
def test_masks_are_stitched_and_keypoints_move(iou_type, columns):
    ys, xs = np.ogrid[:640, :1152]
    disc, dot = np.hypot(xs - 600, ys - 300) < 200, np.hypot(xs - 900, ys - 50) < 9
    points = np.float32([[[450, 300, 0.9], [640, 300, 0.1]]])
    others = np.float32([[[0, 300, 0.2], [200, 300, 0.8]], [[388, 50, 1], [389, 50, 1]]])
    masks = np.stack([disc, dot])
    tiles = [
        Detections(boxcull.convert(m, "mask", "xyxy"), scores, masks=m, keypoints=k)
        for m, scores, k in [
            (masks[:1, :, :640], [0.9], points),
            (masks[:, :, 512:], [0.8, 0.7], others),
        ]
    ]
    merged = merge_tiles(tiles, PAIR[:, :columns], iou_type=iou_type)
    np.testing.assert_array_equal(merged.masks.to_dense(), masks)
    np.testing.assert_array_equal(merged.boxes, merged.masks.boxes)
    assert merged.keypoints[:, :, :2].tolist() == [[[450, 300], [712, 300]], [[900, 50], [901, 50]]]


def test_poses_keep_their_settings():
    tiles = [t.replace(keypoints=boxcull.Poses(t.boxes.reshape(1, 2, 2), [9], 0.1)) for t in TWICE]
    poses = merge_tiles(tiles[::-1], PAIR[::-1]).keypoints
    assert poses.keypoints.tolist() == [[[550, 80], [590, 120]]]
    assert (poses.areas.tolist(), poses.sigmas.tolist()) == ([9], [0.1, 0.1])


FRACTIONS = [Detections([[0.8, 0.1, 1, 0.4]], [1]), Detections([[0, 0.1, 0.2, 0.4]], [1])]


@pytest.mark.parametrize(
    ("tiles", "origins", "options", "message"),
    [
        (TWICE[:1], PAIR, {}, r"origins must have shape \(1, 2\) or \(1, 4\)"),
        (TWICE[:1], [[0, np.nan]], {}, "origins: row 0 is not finite"),
        (TWICE, [[0, 0, 640, 640], [700, 0, 640, 640]], {}, "origins: row 1 has x2 < x1"),
        ([TWICE[0], Detections([[9, 0, 1, 1]], [1])], PAIR, {}, r"tiles\[1\].boxes: row 0 has x2"),
        (
            [TWICE[0], Detections([[900, 0, 990, 9]], [1])],
            PAIR,
            {},
            r"tiles\[1\]: row 0 .* outside",
        ),
        (FRACTIONS, PAIR, {}, "has normalized boxes"),
        (FRACTIONS, PAIR[:, :2], {}, "has normalized boxes"),
        (_named(["left", "right"]), PAIR, {}, r"replace\(image_ids=None\)"),
        (_named(["s_0_0", "s_0_1"]), PAIR, {}, r"replace\(image_ids=None\)"),
        (_named(range(4)), [*PAIR, *PAIR], {}, r"replace\(image_ids=None\)"),
        (_named([0, 1, 0, 1]), [*PAIR, *PAIR], {}, r"replace\(image_ids=None\)"),
        ([LEFT, Detections([[512, 100, 1000, 300]], [1])], PAIR, {}, "coordinates='scene'"),
        ([LEFT, RIGHT], PAIR, {"coordinates": "scene"}, "coordinates='tile'"),
        (Detections.concat(_named([0, 2])), PAIR, {}, "image_ids from 0 to 1"),
        (TWICE, PAIR, {"margin": 400}, "half a tile, which is 320"),
        (TWICE, PAIR, {"coordinates": "image"}, "coordinates must be one of"),
        (TWICE, PAIR, {"iou_type": "segm"}, "needs masks"),
        (TWICE, PAIR, {"iou_type": "keypoints"}, "OKS cannot compare"),
        ([Detections([[0, 1]], [1], box_format="interval")], PAIR[:1], {}, "not 'interval'"),
    ],
)
def test_mistakes(tiles, origins, options, message):
    with pytest.raises(InputError, match=message):
        merge_tiles(tiles, origins, **options)
