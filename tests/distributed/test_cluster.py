"""The calls and the commands on real worker processes, which listen on loopback."""

import os
import signal

import dask
import dask.dataframe as dd
import geopandas
import numpy as np
import pandas as pd
import polars as pl
import psutil
import pyarrow as pa
import pytest
import shapely
from distributed import wait

import boxcull
from benchmarks import scenes
from boxcull import distributed
from boxcull._cli.cluster import local_cluster
from tests.cli.test_app import run
from tests.distributed.test_frames import (
    agrees,
    assert_same,
    chain,
    frame_of,
    mixed_table,
    on_one_machine,
    table_of,
    twins,
)


@pytest.fixture(scope="module", autouse=True)
def client():
    with local_cluster(2) as cluster, cluster.get_client() as client:
        yield client


def test_nothing_listens_beyond_loopback(client):
    processes = map(psutil.Process, [os.getpid(), *client.run(os.getpid).values()])
    sockets = [socket for process in processes for socket in process.net_connections()]
    assert {s.laddr.ip for s in sockets if s.status == psutil.CONN_LISTEN} == {"127.0.0.1"}


@pytest.mark.parametrize("name", ["tiled/crowd_yolov5n", "tiled/crowd_centerface"])
def test_real_tiles(recorded, name):
    (scene,) = recorded(name)
    assert agrees(table_of(scene, label=scene.labels), 9)[0].parts >= 8


def test_a_chain_across_the_splits():
    assert agrees(chain(901), part_size=300)[0].parts >= 3


def test_a_skewed_scene_in_partly_empty_partitions():
    table = table_of(scenes.objects(20_000))
    table.iloc[:18_000, :4] /= 1000
    table.loc[5] = np.float32([-1e9, -1e9, 1e9, 1e9, 0.3])
    agrees(table, [0, 0, 100, 19_000, 19_000, 20_000], 4000, metric="ios")


@pytest.mark.parametrize("call", ["nms", "soft_nms"])
def test_many_images_with_all_their_columns(call):
    table = mixed_table()
    found = getattr(distributed, call)(frame_of(table), part_size=500, max_detections=150)
    assert_same(found, on_one_machine(getattr(boxcull, call), table, max_detections=150))
    assert found.compute().dtypes.to_dict() == table.dtypes.to_dict()


@pytest.mark.parametrize("shuffle", ["p2p", "disk"])
def test_columns_that_a_shuffle_could_alter(shuffle):
    """Each partition has categories of its own; then come objects, and Arrow's lists."""
    table = table_of(scenes.objects(1500), image_id=np.repeat(list("cbdab"), 300))
    lists = pd.array([[0.5], None, []] * 500, pd.ArrowDtype(pa.list_(pa.float64())))
    settings = {"dataframe.convert-string": False, "dataframe.shuffle.method": shuffle}
    with dask.config.set(settings, scheduler="synchronous" if shuffle == "disk" else None):
        for given in table, table.assign(notes=[[1], {"a": 2}, "b"] * 500, points=lists):
            frame = frame_of(given).astype({"image_id": "category"})
            found = distributed.nms(frame, part_size=400, max_detections=70)
            expected = on_one_machine(boxcull.nms, given, max_detections=70)
            assert_same(found.astype({"image_id": "str"}), expected)


def test_a_bad_row_reaches_the_caller_with_its_cause():
    table = table_of(scenes.objects(1000))
    table.loc[777, "y2"] = -1e6
    with pytest.raises(ValueError, match=r"boxes: row 777 has y2 < y1; are these xywh boxes\?"):
        distributed.nms(frame_of(table))


@pytest.fixture
def command(client):
    return lambda *arguments: run(*arguments, "--scheduler", client.scheduler.address)


def candidates():
    """With usual headings that are not ours, tied scores, and columns that pandas would alter."""
    scene = scenes.objects(3000, classes=3)
    return pl.DataFrame(scene.boxes, ["xmin", "ymin", "xmax", "ymax"]).with_columns(
        conf=scene.scores.round(2),
        class_name=np.array(["cat", "dog", "owl"])[scene.labels],
        track=pl.Series([None, 2**60 + 1] * 1500),
        points=pl.Series([[1.5], [], None] * 1000),
    )


def in_files(table, folder):
    """Files 8 to 11, which are in order only by number. One is empty."""
    folder.mkdir()
    for number, (start, size) in enumerate([(0, 900), (0, 0), (900, 1100), (2000, 1000)], 8):
        table.slice(start, size).write_parquet(folder / f"{number}.parquet")
    return folder


@pytest.mark.parametrize(
    ("arguments", "pattern", "output"),
    [
        (["nms", "--iou-threshold", 0.3], "", "kept"),
        (["soft-nms", "--max-detections", 500], "*.parquet", "kept.parquet"),
        (["nms", "--box-format", "xywh"], "", "kept.json"),
    ],
)
def test_the_commands_write_what_they_would_alone(command, tmp_path, arguments, pattern, output):
    table = candidates()
    if "xywh" in arguments:
        boxes = boxcull.convert(table[:, :4].to_numpy(), "xyxy", "xywh")
        table = table[:, 4:].with_columns(bbox=pl.Series(boxes).arr.to_list())
    table.write_parquet(tmp_path / "whole.parquet")
    expected = tmp_path / ("expected.json" if "json" in output else "expected.parquet")
    alone = run(*arguments, tmp_path / "whole.parquet", "-o", expected)

    result = command(
        *arguments, in_files(table, tmp_path / "in") / pattern, "-o", tmp_path / output
    )
    assert (result.exit_code, result.stdout) == (0, "")
    assert result.stderr.startswith("Checking: 3 parts\nRound 1: ")
    assert result.stderr.endswith(alone.stderr)
    read = pl.read_json if "json" in output else pl.read_parquet
    assert read(tmp_path / output).equals(read(expected))
    assert read(tmp_path / output).schema == read(expected).schema


@pytest.mark.parametrize("call", ["nms", "soft-nms"])
def test_the_commands_keep_the_rows_that_mark_empty_images(command, tmp_path, call):
    table = candidates()[:60].with_columns(image=pl.lit("a.jpg"))
    table = pl.concat([pl.DataFrame({"image": ["b.jpg"]}), table], how="diagonal")
    table.write_parquet(tmp_path / "in.parquet")
    alone = run(call, tmp_path / "in.parquet", "-o", tmp_path / "expected.parquet")
    result = command(call, tmp_path / "in.parquet", "-o", tmp_path / "kept.parquet")
    assert result.stderr.endswith(alone.stderr)
    kept = pl.read_parquet(tmp_path / "kept.parquet")
    assert kept.equals(pl.read_parquet(tmp_path / "expected.parquet"))
    assert kept["image"][-1] == "b.jpg"


def test_the_command_takes_a_file_without_any_detections(command, tmp_path):
    table = pl.DataFrame({"image": ["b.jpg"]}).with_columns(
        pl.lit(None, pl.Float32).alias(name) for name in ("x1", "y1", "x2", "y2", "score")
    )
    table.write_parquet(tmp_path / "in.parquet")
    result = command("nms", tmp_path / "in.parquet", "-o", tmp_path / "kept.parquet")
    assert "0 of 0 boxes remain" in result.stderr
    assert pl.read_parquet(tmp_path / "kept.parquet").equals(table)


def test_the_command_refuses_sigmas(command, tmp_path):
    twins().to_parquet(tmp_path / "in.parquet")
    assert "only COCO's" in command("nms", tmp_path / "in.parquet", "--sigmas", "0.1").stderr


def test_the_command_refuses_a_column_that_may_be_the_image(command, tmp_path):
    twins(foo=list("abc")).to_parquet(tmp_path / "in.parquet")
    assert "'foo' may tell images apart" in command("nms", tmp_path / "in.parquet").stderr


@pytest.mark.parametrize("output", ["kept", "kept.parquet", "kept.geojson"])
def test_geoparquet_keeps_its_crs(command, tmp_path, output):
    """The triangles share one bounding box. The first two overlap, and the third only touches."""
    corners = [[(0, 0), (9, 0), (0, 9)], [(0, 0), (9, 1), (0, 9)], [(9, 9), (9, 0), (0, 9)]]
    table = {"score": [0.5, 0.9, 0.7], "geometry": shapely.polygons(corners)}
    given = geopandas.GeoDataFrame(table, crs=32633)
    (folder := tmp_path / "in").mkdir()
    given[:1].to_parquet(folder / "0.parquet", write_covering_bbox=True)
    given[1:].to_parquet(folder / "1.parquet", write_covering_bbox=True)
    assert command("nms", folder, "-o", tmp_path / output).exit_code == 0
    kept = (geopandas.read_file if "json" in output else geopandas.read_parquet)(tmp_path / output)
    assert kept.crs == given.crs
    assert kept.geometry.tolist() == given.geometry[1:].tolist()

    given.to_crs(4326).to_parquet(folder / "2.parquet", write_covering_bbox=True)
    assert (
        "2.parquet: it has geometries in 'geometry' with the CRS EPSG:4326"
        in command("nms", folder).stderr
    )


def test_an_index_that_pandas_stored_as_a_range_is_the_image(command, tmp_path):
    twins(video="a").set_axis(pd.RangeIndex(8, 14, 2, name="frame")).to_parquet(
        tmp_path / "a.parquet"
    )
    alone = run("nms", tmp_path / "a.parquet").stdout
    assert command("nms", tmp_path).stdout == alone
    assert [line.split(",")[0] for line in alone.split()] == ["frame", "8", "10", "12"]


def test_a_folder_for_each_image_keeps_the_images_apart(command, tmp_path):
    box = pl.DataFrame({"x1": 0, "y1": 0, "x2": 5, "y2": 5, "score": [0.5, 0.75]})
    for image in 10, 2:
        (tmp_path / f"image_id={image}").mkdir()
        box.write_parquet(tmp_path / f"image_id={image}" / "0.parquet")
    assert command("nms", tmp_path).stdout.split()[1:] == ["0,0,5,5,0.75,2", "0,0,5,5,0.75,10"]
    (tmp_path / "image_id=10").rename(tmp_path / "image_id=002")
    assert command("nms", tmp_path).stdout.split()[1:] == ["0,0,5,5,0.75,002", "0,0,5,5,0.75,2"]
    assert "part of the input" in command("nms", tmp_path, "-o", tmp_path / "out").stderr
    box.write_parquet(tmp_path / "a.parquet.gzip")
    assert "its folders name other columns" in command("nms", tmp_path).stderr


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("xmax", -1e6, "10.parquet: row 1 has x2 < x1; are these xywh boxes?"),
        ("conf", None, "10.parquet: row 1 has a score that is not finite"),
        ("class_name", None, "10.parquet: row 1 has a label that is missing"),
        (None, None, "10.parquet: it cannot be read as Parquet"),
    ],
)
def test_a_failure_gives_one_line_and_no_output(command, tmp_path, column, value, message):
    table = candidates()
    if column:
        table[900, column] = value
    folder = in_files(table, tmp_path / "in")
    if not column:
        (folder / "10.parquet").write_text("xmin,ymin")
    result = command("nms", folder, "-o", tmp_path / "kept")
    assert result.exit_code == 1
    assert result.stderr.splitlines()[-1].startswith(f"boxcull: {folder}{os.sep}{message}")
    assert list(tmp_path.iterdir()) == [folder]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["in", "--workers", 2], "pass only one"),
        (["in/*.csv"], "no Parquet files are there"),
        (["in", "-o", "in"], "the input is there"),
        (["in", "--skip-rows", 1], "leave out --skip-rows"),
        (["in", "--iou-type", "segm"], "--box-columns and --box-format"),
        (["in", "--score-column", ""], "pass --score-column NAME"),
    ],
)
def test_a_mistake_is_refused(command, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(in_files(candidates(), tmp_path / "in").parent)
    result = command("nms", *arguments)
    assert result.exit_code == 1
    (line,) = result.stderr.splitlines()
    assert message in line


def test_the_command_starts_workers_of_its_own(tmp_path):
    candidates().write_parquet(tmp_path / "in.parquet")
    alone, on_dask = (run("nms", tmp_path / "in.parquet", *x) for x in ([], ["--workers", 1]))
    assert "Round 1" in on_dask.stderr
    assert on_dask.stdout == alone.stdout


def test_killed_workers_change_nothing(client, tmp_path):
    """One dies in the midst of the first shuffle, and one while it holds settled boxes."""
    table, fuse = table_of(scenes.objects(30_000)), tmp_path / "lit"

    def read(first):
        if first == 25_000 and fuse.exists():
            fuse.unlink()
            os.kill(os.getpid(), signal.SIGKILL)
        return table[first : first + 5000]

    def meddle(stage):
        if stage.name == "checking":
            wait(stage.work)
            fuse.touch()
        elif stage.name == "round 2":
            wait(stage.work)
            client.wait_for_workers(2)
            holder = max(client.has_what().items(), key=lambda pair: len(pair[1]))[0]
            killed.append(client.run(os.getpid)[holder])
            os.kill(killed[0], signal.SIGKILL)

    killed = []
    frame = dd.from_map(read, range(0, 30_000, 5000), meta=table[:0])
    found = distributed.nms(frame, part_size=5000, progress=meddle)
    assert_same(found, on_one_machine(boxcull.nms, table))
    assert killed
    assert not fuse.exists()
