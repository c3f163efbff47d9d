"""GeoJSON and GeoParquet, against GeoPandas' readers and writers."""

import json

import geopandas
import pytest
import shapely
from geopandas.testing import assert_geodataframe_equal

import boxcull
from tests.cli.test_app import run

X, Y = 500_000.1234567891, 4_600_000.987654321
COURTYARD = shapely.box(X, Y, X + 30, Y + 30).difference(shapely.box(X + 2, Y + 2, X + 28, Y + 28))
SHED = shapely.box(X + 3, Y + 3, X + 27, Y + 27)  # In the courtyard: their boxes overlap by 0.64.
SHAPES = [COURTYARD, SHED, shapely.MultiPolygon([SHED, shapely.box(X - 9, Y, X - 8, Y + 1)])]
UNNAMED_CRS = "+proj=laea +lat_0=41 +lon_0=14 +datum=WGS84 +units=m +type=crs"


def buildings(crs=32633):
    table = {"score": [0.9, 0.7, 0.8], "roof": ["é", "=1", None], "floors": [2, 1, 3]}
    return geopandas.GeoDataFrame(table, geometry=SHAPES, crs=crs)


def save(frame, path, **options):
    frame.to_parquet(path, **options) if path.suffix == ".parquet" else frame.to_file(path)
    return path


def opened(path):
    return geopandas.read_parquet(path) if path.suffix == ".parquet" else geopandas.read_file(path)


@pytest.mark.parametrize("source", ["in.parquet", "in.geojson"])
@pytest.mark.parametrize("target", ["out.parquet", "out.geojson"])
@pytest.mark.parametrize("through", ["command", "record"])
def test_shapes_properties_and_crs_are_kept(tmp_path, source, target, through):
    source, target = save(buildings(), tmp_path / source), tmp_path / target
    if through == "command":
        assert run("nms", source, "-o", target).exit_code == 0
    else:
        boxcull.write(boxcull.read(source).nms(), target)
    expected = opened(source).iloc[[0, 2]].reset_index(drop=True)
    assert_geodataframe_equal(opened(target), expected, check_like=True, check_dtype=False)


@pytest.mark.parametrize("crs", [None, "OGC:CRS84", 4326, UNNAMED_CRS])
def test_any_crs_or_none(tmp_path, crs):
    found = boxcull.read(save(buildings(crs), tmp_path / "in.parquet"))
    boxcull.write(found, tmp_path / "out.parquet")
    assert opened(tmp_path / "out.parquet").crs == buildings(crs).crs
    boxcull.write(found, tmp_path / "out.geojson")
    assert opened(tmp_path / "out.geojson").crs == (crs if crs == UNNAMED_CRS else 4326)


def test_geojson_comes_back_as_it_was(tmp_path):
    ring = [[0, 0, 7], [4, 0, 7], [0.1, 4, 8], [0, 0, 7]]
    feature = {"type": "Feature", "geometry": {"type": "Polygon", "coordinates": [ring]}}
    features = [
        feature | {"id": "a", "properties": {"score": 0.9, "kind": {"name": "x"}, "n": None}},
        feature | {"title": "b", "properties": {"score": 0.5, "geometry_note": [1, "2"]}},
    ]
    document = {"type": "FeatureCollection", "name": "cells", "features": features}
    (source := tmp_path / "in.json").write_text(json.dumps(document))
    run("nms", source, "--iou-threshold", 1, "-o", tmp_path / "out.geojson")
    assert json.loads((tmp_path / "out.geojson").read_text()) == document

    for content, count in (features, 2), (features[0], 1), (document | {"features": []}, 0):
        source.write_text(json.dumps(content))
        assert len(boxcull.read(source)) == count


def test_csv_holds_wkt_and_the_crs(tmp_path):
    run("nms", save(buildings(), tmp_path / "in.parquet"), "-o", tmp_path / "out.csv")
    boxcull.write(boxcull.read(tmp_path / "out.csv"), tmp_path / "out.parquet")
    kept = opened(tmp_path / "out.parquet")
    assert kept.crs == 32633
    assert shapely.equals(kept.geometry.values, SHAPES[::2]).all()


def test_columns_that_hold_a_box_are_the_shape_but_a_covering_is_not(tmp_path):
    covered = save(
        buildings().rename_geometry("geom"), tmp_path / "a.parquet", write_covering_bbox=True
    )
    assert boxcull.read(covered).box_format == "polygon"

    boxed, output = (
        save(buildings().join(buildings().bounds), tmp_path / "b.parquet"),
        tmp_path / "out.parquet",
    )
    assert "--iou-type segm" in run("nms", boxed, "-o", output).stderr
    assert (len(opened(output)), opened(output).crs) == (1, 32633)
    run("nms", boxed, "--iou-type", "segm", "-o", output)
    assert len(opened(output)) == 2
    boxcull.write(boxcull.read(boxed), output)
    assert (opened(output).geometry.tolist(), opened(output).crs) == (SHAPES, 32633)


def test_boxes_become_polygons(tmp_path):
    boxcull.write(boxcull.Detections([[1, 2, 3, 5]], [0.5], ["cat"]), tmp_path / "out.geojson")
    (row,) = opened(tmp_path / "out.geojson").itertuples()
    assert row.geometry.equals(shapely.box(1, 2, 3, 5))
    assert (row.score, row.label, row.y2) == (0.5, "cat", 5)


@pytest.mark.parametrize(
    ("geometry", "message"),
    [
        (None, "feature 2 has no geometry"),
        ({"type": "Point", "coordinates": [1, 2]}, "feature 2 .* Point, which has no area"),
        ({"type": "Polygon", "coordinates": [[[1, 2], [3]]]}, "feature 2 has a malformed geometry"),
        ("POLYGON", "feature 2 has a malformed geometry"),
    ],
)
def test_a_bad_feature_is_named(tmp_path, geometry, message):
    features = [{"geometry": shape} for shape in (SHED.__geo_interface__, geometry)]
    (tmp_path / "in.geojson").write_text(json.dumps(features))
    with pytest.raises(boxcull.InputError, match=message):
        boxcull.read(tmp_path / "in.geojson")


def test_what_cannot_be_kept_is_refused(tmp_path):
    with pytest.raises(boxcull.InputError, match="save them as WKB"):
        boxcull.read(save(buildings(), tmp_path / "a.parquet", geometry_encoding="geoarrow"))
    with pytest.raises(boxcull.InputError, match="'interval' has no outline"):
        boxcull.write(boxcull.Detections([[0, 1]], box_format="interval"), tmp_path / "a.geojson")
    both = [boxcull.read(save(buildings(crs), tmp_path / "a.parquet")) for crs in (32633, 32634)]
    with pytest.raises(boxcull.InputError, match="reproject them"):
        boxcull.write(boxcull.Detections.concat(both), tmp_path / "out.geojson")
