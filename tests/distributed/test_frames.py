"""The calls on Dask's synchronous scheduler, against the calls on arrays."""

import subprocess
import sys

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st

import boxcull
from benchmarks import scenes
from boxcull import distributed
from boxcull._shapes import FORMATS
from boxcull.distributed import _partial_nms

SIDES = ["x1", "y1", "x2", "y2"]


@pytest.fixture(autouse=True)
def _on_this_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


@pytest.fixture
def loads(monkeypatch):
    """How many boxes each task of hard NMS was given."""
    seen, call = [], _partial_nms.partial_nms
    monkeypatch.setattr(_partial_nms, "partial_nms", lambda *a: seen.append(len(a[2])) or call(*a))
    return seen


def table_of(scene, **columns):
    return pd.DataFrame(scene.boxes, columns=SIDES).assign(score=scene.scores, **columns)


def frame_of(table, partitions=4):
    """In the table's own order, whatever its index. A list gives the rows where partitions end."""
    if isinstance(partitions, int):
        partitions = np.linspace(0, len(table), partitions + 1).astype(int)[1:-1]
    ends = [0, *partitions, len(table)]
    return dd.from_map(lambda a, b: table.iloc[a:b], ends[:-1], ends[1:], meta=table.iloc[:0])


def on_one_machine(call, table, **options):
    ids = {"labels": "label", "image_ids": "image_id"}
    ids = {key: table[name].to_numpy() for key, name in ids.items() if name in table}
    result = call(table[SIDES].to_numpy(), table["score"].to_numpy(), **ids, **options)
    if call is boxcull.nms:
        return table.iloc[result]
    return table.iloc[result[0]].assign(score=result[1])


def assert_same(found, expected):
    pd.testing.assert_frame_equal(
        found.compute(), expected, check_exact=True, check_index_type=False, check_dtype=False
    )


def agrees(table, partitions=4, part_size=None, progress=None, **options):
    """Checks hard NMS, and returns its rounds."""
    stages = []
    frame = frame_of(table, partitions)
    found = distributed.nms(
        frame, part_size=part_size, progress=progress or stages.append, **options
    )
    assert_same(found, on_one_machine(boxcull.nms, table, **options))
    return stages[1:-1]


def chain(count, wobble=0.0):
    """Each link suppresses only the next, so the first decides the last."""
    x = np.arange(count, dtype=np.float32) * 2
    y = np.float32(wobble) * (np.arange(count, dtype=np.float32) % 2)
    return pd.DataFrame({"x1": x, "y1": y, "x2": x + 8, "y2": y + 8, "score": np.float32(0.5)})


@settings(max_examples=16)
@given(st.integers(0, 2**32))
def test_any_scene_in_any_parts_gives_the_one_answer(seed):
    rng = np.random.default_rng(seed)
    count = int(rng.integers(2, 1500))
    name = rng.choice([*scenes.FLOODS, *["objects"] * 8])
    scene = scenes.objects(count, seed=seed) if name == "objects" else scenes.flood(name, count)
    table = table_of(scene).round({"score": int(rng.choice([0, 1, 6]))})
    for column, ids in ("label", ["b", "a", "c"]), ("image_id", [5, -3, 2**60]):
        if rng.random() < 0.3:
            table[column] = rng.choice(ids, count, p=[0.8, 0.1, 0.1])
    agrees(
        table,
        np.sort(rng.integers(count, size=rng.integers(4))),
        part_size=count // int(rng.integers(2, 7)) + 1,
        iou_threshold=rng.choice([0, 0.2, 0.5, 0.5, 0.8]),
        metric=rng.choice(["iou", "iou", "ios", "diou"]),
        score_threshold=rng.choice([None, None, 0.1]),
        max_detections=rng.choice([None, None, 40]),
    )


def test_an_ordinary_scene_takes_a_second_round_only_for_boxes_near_the_splits(loads):
    first, second = agrees(table_of(scenes.objects(160_000)), 8)
    assert first.parts == 8
    assert 0 < second.boxes < 0.05 * first.boxes
    assert max(loads) < 1.5 * 20_000


def test_a_huge_image_among_small_ones_is_split_too(loads):
    images = np.random.default_rng(0).integers(-400, 100, 20_000).clip(0)
    agrees(table_of(scenes.objects(20_000), image_id=images), part_size=2000, max_detections=700)
    assert max(loads) < 2 * 2000


def test_the_cap_holds_in_each_partition():
    kept = distributed.nms(
        frame_of(table_of(scenes.objects(100))), 1, max_detections=30, part_size=25
    )
    assert sum(len(partition.compute()) for partition in kept.partitions) == 30


def test_whole_images_need_one_round():
    assert len(agrees(table_of(scenes.objects(6000), image_id=np.arange(6000) % 60), 4, 1000)) == 1


@pytest.mark.parametrize("name", ["identical boxes", "one dense clump", "crossing thin boxes"])
def test_boxes_that_no_split_divides_still_fit_their_parts(name, loads):
    agrees(table_of(scenes.flood(name, 4000)), part_size=1000)
    assert max(loads) < 1.7 * 1000


@pytest.mark.parametrize(("name", "threshold"), [("boxes without area", 0), ("identical boxes", 1)])
def test_boxes_that_nothing_can_suppress_need_one_round(name, threshold):
    assert len(agrees(table_of(scenes.flood(name, 2000)), 4, 400, iou_threshold=threshold)) == 1


@pytest.mark.parametrize("step", [1, -1])
def test_a_chain_of_ties_across_every_split(step):
    assert agrees(chain(1001)[::step], part_size=200)[0].parts >= 5


@pytest.mark.parametrize(("score", "most_rounds"), [(2, 2), (0.1, 4), (0, 2)])
@pytest.mark.parametrize("options", [{"metric": "ios"}, {"iou_threshold": 0}])
def test_a_box_that_covers_all_the_others(score, most_rounds, options):
    table = table_of(scenes.objects(6000))
    table.loc[3000] = np.float32([-1e4, -1e4, 1e4, 1e4, score])
    assert len(agrees(table, part_size=1500, **options)) <= most_rounds


def test_a_pile_in_one_corner_suppresses_a_box_that_reaches_it_from_afar():
    table = table_of(scenes.objects(8000))
    table.loc[5000:] = np.float32([5000, 5000, 5010, 5010, 0.5])
    table.loc[7999] = np.float32([-100, 5000, 5010, 5010, 0.1])
    agrees(table, part_size=500, metric="ios")


def test_the_earlier_row_wins_a_tie_whatever_the_index_or_the_files(tmp_path):
    table = table_of(scenes.objects(3000), note="wide " * 40).assign(score=1)
    table.index = pd.Index(np.arange(3000)[::-1] // 2, name="x1")
    agrees(table, [0, 0, 700, 700, 3000], part_size=800)

    # Dask joins files into one partition when it reads few of their columns.
    for number in range(12):
        table[250 * number :][:250].to_parquet(tmp_path / f"{number}.parquet", index=False)
    found = distributed.nms(dd.read_parquet(tmp_path)[[*SIDES, "score"]], part_size=800)
    assert (found.compute()[SIDES].values == on_one_machine(boxcull.nms, table)[SIDES].values).all()


def test_the_precision_of_the_columns_is_that_of_the_arithmetic():
    """An IoU of 1/10 is above 0.1 - 1e-9, but in float32 the two are one number."""
    table = pd.DataFrame([[0, 0, 10, 1, 0.9], [0, 0, 1, 1, 0.8]], columns=[*SIDES, "score"])
    for dtype, kept in ("float32", 2), ("Float32", 2), ("float32[pyarrow]", 2), ("float64", 1):
        assert len(distributed.nms(frame_of(table.astype(dtype), 2), 0.1 - 1e-9)) == kept


def mixed_table():
    rng = np.random.default_rng(0)
    return table_of(
        scenes.objects(2000),
        label=pd.Categorical(rng.choice(["dog", "cat"], 2000)),
        image_id=pd.Categorical(rng.choice(["10", "9", "é"], 2000), ["é", "9", "10"]),
        seen=pd.date_range("2020", periods=2000, tz="UTC"),
        track=pd.array(np.where(rng.random(2000) < 0.5, None, 2**60 + 1), "Int64"),
    )


@pytest.mark.parametrize("call", ["nms", "soft_nms"])
def test_columns_keep_their_values_and_types(call):
    table = mixed_table()
    found = getattr(distributed, call)(frame_of(table), part_size=500)
    assert_same(found, on_one_machine(getattr(boxcull, call), table))
    assert found.dtypes.to_dict() == found.compute().dtypes.to_dict() == table.dtypes.to_dict()


@pytest.mark.parametrize(
    "options",
    [{"sigma": 0.2, "max_detections": 90}, {"decay": "linear", "score_threshold": None}],
)
def test_soft_nms_decays_as_one_machine_does(options):
    table = mixed_table().round({"score": 1})
    found = distributed.soft_nms(frame_of(table), part_size=100, **options)
    assert_same(found, on_one_machine(boxcull.soft_nms, table, **options))


def test_an_option_that_the_decay_ignores_warns_once():
    with pytest.warns(UserWarning, match="ignores iou_threshold") as caught:
        distributed.soft_nms(frame_of(chain(9)), iou_threshold=0.9).compute()
    assert [warning.filename for warning in caught] == [__file__]


def test_one_box_that_needs_float64_corners_widens_every_partition():
    """As on one machine. The first two have an IoU of 1/10, which only float64 finds too high."""
    boxes = np.float32([[0, 0, 10, 1], [0, 0, 1, 1], *[[500_000, 4_600_000, 0.4, 0.4]] * 2])
    table = pd.DataFrame(boxes, columns=["left", "top", "w", "h"]).assign(score=0.5)
    for rows, kept in (4, [0, 2]), (2, [0, 1]):
        keep = boxcull.nms(boxes[:rows], [0.5] * rows, 0.1 - 1e-9, box_format="xywh")
        found = distributed.nms(frame_of(table[:rows], [2]), 0.1 - 1e-9, part_size=2)
        assert found.compute().index.tolist() == keep.tolist() == kept


def other_shapes(name):
    """Shapes as the arrays' calls take them, and a table of them."""
    rotated, scores, _ = scenes.rotated(900)
    shapes = rotated
    if name == "circle":
        shapes = rotated[:, :3] / np.float32([1, 1, 2])
    elif name == "quad":
        shapes = boxcull.convert(rotated, "rotated_deg", "quad")
    elif name == "polygon":
        outer = shapely.polygons(boxcull.convert(rotated, "rotated_deg", "polygon"))
        shapes = shapely.difference(outer, shapely.buffer(shapely.centroid(outer), 4, quad_segs=2))
        return shapes, pd.DataFrame({"score": scores, "geometry": shapes})
    return shapes, pd.DataFrame(shapes, columns=FORMATS[name].headings).assign(score=scores)


@pytest.mark.parametrize(
    ("name", "metric"),
    [
        *((name, "iou") for name in ("rotated_deg", "quad", "circle", "polygon")),
        ("rotated_deg", "probiou"),
    ],
)
def test_other_shapes_are_split_and_give_the_rows_of_one_machine(name, metric):
    (shapes, table), stages = other_shapes(name), []
    keep = boxcull.nms(shapes, table["score"].to_numpy(), 0.3, box_format=name, metric=metric)
    with dask.config.set({"dataframe.convert-string": False}):
        frame = frame_of(table, 2)
        found = distributed.nms(frame, 0.3, metric=metric, part_size=300, progress=stages.append)
        assert_same(found, table.iloc[keep])
    assert stages[1].parts >= 3
    assert len(keep) < len(table) / 2


@pytest.mark.parametrize(
    "cell", [lambda box: [*box], lambda box: dict(zip(SIDES, box, strict=True))]
)
def test_a_box_in_one_column(cell):
    table = chain(9)
    cells = [cell(box) for box in table[SIDES].to_numpy()]
    if isinstance(cells[0], dict):
        cells = [dict(sorted(box.items())) for box in cells]  # x1, x2, y1, y2
    with dask.config.set({"dataframe.convert-string": False}):
        frame = frame_of(pd.DataFrame({"bbox": cells, "score": 0.5}), 2)
        assert distributed.nms(frame, box_format="xyxy").compute().index.tolist() == [0, 2, 4, 6, 8]


def through_parquet(table, folder, partitions=2):
    """Lists come back as arrays, and lists of lists as arrays of objects."""
    table.to_parquet(folder / "in.parquet")
    return frame_of(pd.read_parquet(folder / "in.parquet"), partitions)


@pytest.mark.parametrize("call", ["nms", "soft_nms"])
def test_masks_may_differ_in_size_only_between_images(call, tmp_path):
    masks = [boxcull.Masks.from_dense(np.ones((1, n, n), bool)).to_rle()[0] for n in (4, 4, 6, 6)]
    table = pd.DataFrame({"segmentation": masks, "score": 0.5, "image": list("aabb")})
    suppress = getattr(distributed, call)
    with dask.config.set({"dataframe.convert-string": False}):
        found = suppress(through_parquet(table, tmp_path, 1), score_threshold=0.1)
        assert found.compute().index.tolist() == [0, 2]
        with pytest.raises(boxcull.InputError, match="differ in size"):
            suppress(through_parquet(table.assign(image="a"), tmp_path))


@pytest.mark.parametrize("shape", [(51,), (17, 3)])
def test_poses_from_parquet(shape, tmp_path):
    poses = np.random.default_rng(0).uniform(0, 50, (2, *shape))[[0, 0, 1]].tolist()
    table = pd.DataFrame({"keypoints": poses, "score": 0.5})
    with dask.config.set({"dataframe.convert-string": False}):
        assert distributed.nms(through_parquet(table, tmp_path)).compute().index.tolist() == [0, 2]
        table["keypoints"] = [*poses[:2], None]
        with pytest.raises(boxcull.InputError, match="row 2 has no keypoints"):
            distributed.nms(through_parquet(table, tmp_path))


def test_polygons_from_parquet(tmp_path):
    rings = [[[x, 0], [x + 9, 0], [x, 9]] for x in (0, 1, 20)]
    frame = pd.DataFrame({"polygon": rings, "score": 0.5})
    with dask.config.set({"dataframe.convert-string": False}):
        assert distributed.nms(through_parquet(frame, tmp_path)).compute().index.tolist() == [0, 2]


def twins(**columns):
    """Three equal boxes."""
    return pd.DataFrame([[0, 0, 5, 5, 0.5]] * 3, columns=[*SIDES, "score"]).assign(**columns)


@pytest.mark.parametrize(
    ("table", "kept"),
    [
        (twins(category_id=[1, 1, 2]), [0, 2]),
        (twins(video=["b", "a", "a"], frame=[1, 10, 2]), [2, 1, 0]),
        (twins(img_file=["a.jpg", "b.jpg", "a.jpg"]), [0, 1]),
        (twins().rename_axis("frame"), [0, 1, 2]),
        (twins(video=list("aab"), frame=1).set_index(["video", "frame"]), [0, 2]),
        (twins(tile=[1, 2, 3], model=list("abc"), source="the same"), [0]),
    ],
)
def test_rows_are_grouped_as_in_a_file(table, kept):
    assert_same(distributed.nms(frame_of(table, [2]), max_detections=2), table.iloc[kept])


def test_a_column_that_may_be_the_image_or_part_of_the_shape_is_refused():
    """Only the last row of many shows it."""
    table = chain(3000).assign(source=0, rotation=0)
    for name, message in ("source", "'source' may tell images apart"), ("rotation", "angle's unit"):
        frame = frame_of(table.assign(**{name: [0] * 2999 + [1]}), 2)
        with pytest.raises(boxcull.InputError, match=message):
            distributed.nms(frame)

    times = twins(timestamp=pd.to_datetime([5, 5, 3], unit="s"))
    assert_same(distributed.nms(frame_of(times, 2), image_column="timestamp"), times.iloc[[2, 0]])


def test_a_column_of_distinct_values_is_refused_only_where_it_matters():
    with pytest.raises(boxcull.InputError, match="'foo' may tell images apart"):
        distributed.nms(frame_of(twins(foo=list("abc")), 2))
    apart = twins(foo=list("abc"), label=[1, 2, 3])
    assert_same(distributed.nms(frame_of(apart, 2)), apart)


def test_named_box_columns_are_corners_only_if_their_names_allow():
    sides = pd.DataFrame([[0, 0, 10, 10, 0.9], [4, 0, 10, 10, 0.8]])
    for names, kept in ("a b c d", 1), ("left top width height", 2), ("cx cy w h", 2):
        frame = frame_of(sides.set_axis([*names.split(), "score"], axis=1), 2)
        assert len(distributed.nms(frame, box_columns=names.split())) == kept
    frame = frame_of(sides.set_axis([*"xywh", "score"], axis=1), 2)
    with pytest.raises(boxcull.InputError, match="the corner or the centre"):
        distributed.nms(frame, box_columns=list("xywh"))


@pytest.mark.parametrize("call", ["nms", "soft_nms"])
@pytest.mark.parametrize("in_one_column", [False, True])
@pytest.mark.parametrize(("side", "score"), [(np.nan, np.nan), (0, np.nan), (0, 0), (-1, -1)])
def test_rows_that_mark_empty_images_are_skipped(call, in_one_column, side, score, tmp_path):
    table = table_of(scenes.objects(60), label="cat", image_id=np.arange(60) // 20)
    markers = [0, 1, 2, 30, 59]
    table.loc[markers, [*SIDES, "score", "label", "image_id"]] = [*[side] * 4, score, None, 9]
    expected = on_one_machine(getattr(boxcull, call), table.drop(markers))
    table.to_parquet(tmp_path / "in.parquet")
    assert len(boxcull.read(tmp_path / "in.parquet")) == 55
    if in_one_column:
        boxes = [None if np.isnan(box[0]) else box for box in table[SIDES].values]
        table = table.drop(columns=SIDES).assign(bbox=boxes)
    with dask.config.set({"dataframe.convert-string": False}):
        found = getattr(distributed, call)(frame_of(table, [3, 40]), box_format="xyxy")
        assert_same(found[["score"]], expected[["score"]])


def test_a_bad_row_is_no_marker_and_is_counted_among_them():
    table = twins(image_id=1.0)
    table.loc[0], table.loc[2, "score"] = [np.nan] * 5 + [2], np.nan
    with pytest.raises(boxcull.InputError, match="scores: row 2 is not finite"):
        distributed.nms(frame_of(table, 1))
    table.loc[0, "score"] = table.loc[2, "score"] = 0.5
    with pytest.raises(boxcull.InputError, match="boxes: row 0 is not finite"):
        distributed.nms(frame_of(table, 1))


def test_corners_and_an_angle_are_one_rotated_box():
    table = twins(y2=1, rotation=[0, 90, 180]).astype(np.float32)
    assert_same(distributed.nms(frame_of(table, 2), box_format="rotated_deg"), table[:2])


def test_columns_may_be_called_by_numbers():
    table = pd.DataFrame(chain(5).to_numpy()).assign(other=1)
    found = distributed.nms(frame_of(table, 2), box_columns=[0, 1, 2, 3], score_column=4)
    assert_same(found, table[::2])


def test_other_names_and_formats():
    scene = scenes.objects(3000, classes=3)
    boxes = boxcull.convert(scene.boxes, "xyxy", "cxcywh")
    table = pd.DataFrame(boxes, columns=list("xywh")).assign(
        conf=scene.scores, cls=scene.labels, image_id=np.arange(3000)
    )
    names = {"score_column": "conf", "label_column": "cls", "image_column": ""}
    found = distributed.nms(
        frame_of(table), box_format="cxcywh", box_columns=list("xywh"), part_size=500, **names
    )
    keep = boxcull.nms(boxes, scene.scores, labels=scene.labels, box_format="cxcywh")
    assert_same(found, table.iloc[keep])


@pytest.mark.parametrize("call", ["nms", "soft_nms"])
@pytest.mark.parametrize(
    ("rows", "options"), [(0, {}), (50, {"score_threshold": 2}), (50, {"max_detections": 0})]
)
def test_nothing_kept(call, rows, options):
    table = mixed_table()[:rows]
    found = getattr(distributed, call)(frame_of(table, 2), **options).compute()
    assert found.empty
    assert found.dtypes.to_dict() == table.dtypes.to_dict()


@pytest.mark.parametrize(
    ("call", "column", "value", "message"),
    [
        ("nms", "x2", -1e6, "boxes: row 70 has x2 < x1; are these xywh boxes?"),
        ("nms", "y1", np.nan, "boxes: row 70 is not finite"),
        ("nms", "score", np.inf, "scores: row 70 is not finite"),
        ("nms", "label", 0.5, "labels: row 70 is 0.5, not an integer or a string"),
        ("nms", "image_id", None, "image_ids: row 70 is missing"),
        ("soft_nms", "score", -1, "scores: row 70 is negative"),
    ],
)
def test_the_first_bad_row_is_counted_from_the_top_of_the_frame(call, column, value, message):
    table = table_of(scenes.objects(100), label=1.0, image_id=pd.array([3] * 100, "Int64"))
    table.loc[[70, 72, 99], column] = value
    with pytest.raises(ValueError, match=message):
        getattr(distributed, call)(frame_of(table))


@pytest.mark.parametrize("column", ["label", "image_id"])
def test_names_are_one_however_their_accents_are_encoded(column):
    table = table_of(scenes.objects(100), **{column: ["caf\u00e9", "cafe\u0301"] * 50})
    expected = boxcull.nms(table[SIDES].to_numpy(), table.score.to_numpy(), 0.8, max_detections=30)
    found = distributed.nms(frame_of(table), 0.8, part_size=20, max_detections=30).compute()
    assert found.index.tolist() == table.index[expected].tolist()


def test_boxes_below_the_score_threshold_are_not_inspected():
    table = table_of(scenes.objects(1000))
    table.loc[table.score < 0.1, "x1"] = np.nan
    agrees(table, part_size=100, score_threshold=0.1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"iou_threshold": 45}, "pass 0.45"),
        ({"metric": "dice"}, "metric must be one of"),
        ({"max_detections": -1}, "max_detections must be 0 or more"),
        ({"part_size": 0}, "part_size must be 1 or more"),
        ({"part_size": -1}, "part_size must be 1 or more"),
        ({"box_format": "quad"}, "do not name a box in 'quad'"),
        ({"box_columns": "bbox"}, "no column 'bbox'"),
        ({"label_column": "class"}, "no column 'class' among 'x1'"),
        ({"score_column": ""}, "no column holds a score"),
    ],
)
def test_a_bad_option_is_refused_before_any_work(options, message):
    frame = dd.from_map(pytest.fail, ["the frame was read"], meta=chain(0))
    with pytest.raises(ValueError, match=message):
        distributed.nms(frame, **options)


def test_several_levels_of_column_names_are_refused():
    with pytest.raises(boxcull.InputError, match="flatten them"):
        distributed.nms(frame_of(pd.concat({"box": chain(3)}, axis=1), 1))


def test_a_pandas_frame_is_refused():
    with pytest.raises(TypeError, match="must be a Dask DataFrame, not pandas"):
        distributed.nms(chain(3))


def test_dask_is_loaded_on_first_use_and_named_if_missing():
    code = (
        "import sys, boxcull; assert 'dask' not in sys.modules; "
        "sys.modules['dask'] = None; boxcull.distributed.nms"
    )
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.stderr.splitlines()[-1] == (
        "ImportError: boxcull.distributed needs dask; install boxcull's 'dask' extra"
    )


def test_the_command_loads_no_dask_unless_asked(tmp_path):
    chain(3).to_parquet(tmp_path / "in.parquet")
    code = (
        "import sys; from boxcull._cli.app import app; app(standalone_mode=False); "
        "print({'dask', 'distributed'} & {*sys.modules})"
    )
    line = [sys.executable, "-c", code, "nms", tmp_path / "in.parquet"]
    lines = subprocess.run(line, capture_output=True, text=True, check=True).stdout.splitlines()
    assert (len(lines), lines[-1]) == (4, "set()")
