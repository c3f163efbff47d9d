"""The calls and the commands on real worker processes, which listen on loopback."""

import os
import signal

import dask.dataframe as dd
import numpy as np
import pandas as pd
import psutil
import pytest
from distributed import wait

import boxcull
from benchmarks import scenes
from boxcull import distributed
from boxcull._cli.cluster import local_cluster
from tests.test_distributed import (
    agrees,
    assert_same,
    chain,
    frame_of,
    mixed_table,
    on_one_machine,
    table_of,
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


def test_a_chain_across_the_cuts():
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


def test_partitions_that_each_have_their_own_categories():
    table = table_of(scenes.objects(3000), image_id=np.repeat(list("cbdab"), 600))
    frame = frame_of(table).astype({"image_id": "category"})
    found = distributed.nms(frame, part_size=200, max_detections=300).astype({"image_id": "str"})
    assert_same(found, on_one_machine(boxcull.nms, table, max_detections=300))


def test_a_bad_row_reaches_the_caller_with_its_cause():
    table = table_of(scenes.objects(1000))
    table.loc[777, "y2"] = -1e6
    with pytest.raises(ValueError, match=r"boxes: row 777 has y2 < y1; are these xywh boxes\?"):
        distributed.nms(frame_of(table))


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
