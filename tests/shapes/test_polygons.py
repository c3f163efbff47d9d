import cv2
import numpy as np
import pytest
import shapely
import torch

import boxcull
from benchmarks import shape_scenes
from boxcull import InputError
from boxcull._shapes import FORMATS, polygon_repair
from tests.reference.shapes import geometry_overlap

POLYGON = FORMATS["polygon"]
NUCLEI = shape_scenes.nuclei(600).boxes.astype(float)
SQUARE = [[0, 0], [4, 0], [4, 4], [0, 4]]
OFF_GRID = np.array([1e-10, 3.7e-10])


def paired(a, b, **options):
    return boxcull.iou(a, b, box_format="polygon", paired=True, **options)


def filled(rings):
    """By the even-odd rule: the faces of the ring's linework that it winds around an odd number."""
    geometries = []
    for ring in rings:
        line = shapely.LineString([*ring, ring[0]])
        faces = shapely.get_parts(shapely.polygonize(shapely.get_parts(shapely.node(line))))
        turns = [
            np.angle(np.roll(rays := (ring - point) @ [1, 1j], -1) / rays).sum() / (2 * np.pi)
            for point in shapely.get_coordinates(shapely.point_on_surface(faces)) + OFF_GRID
        ]
        geometries.append(shapely.union_all(faces[np.round(turns) % 2 == 1]))
    return np.array(geometries)


@pytest.mark.parametrize("metric", ["iou", "ios"])
@pytest.mark.parametrize(
    ("scale", "shift"), [(1, 0), (0.05, (5e5, 4e6)), (1e-6, (-122.4, 37.8)), (1e-4, 0)]
)
def test_nuclei_match_shapely_at_any_scale(scale, shift, metric):
    rings = NUCLEI * scale + shift
    geometries = shapely.polygons(rings - shift)
    found = boxcull.iou(rings[:150], rings, box_format="polygon", metric=metric)
    expected = geometry_overlap(geometries[:150, None], geometries, metric)
    np.testing.assert_allclose(found, expected, atol=1e-9)
    assert (found.diagonal() == 1).all()
    assert ((found == 0) == (expected == 0)).all()


def test_coco_outlines_match_shapely():
    rings = shape_scenes.coco_outlines() or pytest.skip("no real outlines")
    geometries = filled(rings)
    assert not shapely.is_valid([shapely.Polygon(ring) for ring in rings]).all()
    moved = shapely.transform(geometries, lambda points: points + [3, 1.5])  # noqa: RUF005
    found = paired(rings, [np.add(ring, [3, 1.5]) for ring in rings])
    np.testing.assert_allclose(found, geometry_overlap(geometries, moved), atol=1e-9)


def test_every_spelling_of_a_ring_is_the_same_shape():
    a, b = NUCLEI[:50], NUCLEI[:50] + 2
    expected = paired(a, b)
    for spelling in (
        a[:, ::-1],
        np.concatenate([a, a[:, :1]], axis=1),
        a.repeat(2, axis=1),
        a.tolist(),
        list(a[:, :, None]),  # OpenCV's contours.
        a.reshape(50, -1),
        a.reshape(50, 1, -1).tolist(),  # COCO's.
        shapely.polygons(a),
        [*a[:25], *shapely.polygons(a[25:])],
        list(POLYGON.read("a", a)),
        torch.tensor(a),
    ):
        np.testing.assert_allclose(paired(spelling, b), expected, atol=1e-12)


def test_traced_contours_that_touch_themselves():
    noise = cv2.blur(np.random.default_rng(0).random((90, 90)), (2, 2)) > 0.53
    contours = cv2.findContours(noise.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[0]
    contours = [contour for contour in contours if cv2.contourArea(contour)]
    geometries = filled([contour[:, 0] for contour in contours])
    moved = shapely.transform(geometries, lambda points: points + 1)
    found = boxcull.iou(contours, [contour + 1 for contour in contours], box_format="polygon")
    expected = geometry_overlap(geometries[:, None], moved)
    np.testing.assert_allclose(found, expected, atol=1e-12)
    assert ((found == 0) == (expected == 0)).all()


def test_neighbours_that_share_edges_do_not_overlap():
    points = np.random.default_rng(0).uniform(0, 500, (200, 2)) + np.array([5e5, 4e6])
    cells = shapely.get_parts(shapely.voronoi_polygons(shapely.multipoints(points)))
    assert (boxcull.iou(cells, cells, box_format="polygon") == np.eye(200)).all()


def test_holes_and_parts():
    blobs = shapely.polygons(NUCLEI[:200])
    rings = shapely.difference(blobs, shapely.buffer(blobs, -3))
    shapes = np.array(
        [*rings[:100], *shapely.union(rings[100:150], blobs[150:]), shapely.Polygon()]
    )
    expected = geometry_overlap(shapes[:, None], blobs)
    np.testing.assert_allclose(
        boxcull.iou(shapes, blobs, box_format="polygon"), expected, atol=1e-9
    )
    held = POLYGON.read("boxes", shapes)
    assert shapely.equals(held[::-1].to_shapely(), shapes[::-1]).all()
    with pytest.raises(InputError, match="row 1 is a LineString"):
        POLYGON.read("boxes", [blobs[0], shapely.LineString(SQUARE)])


@pytest.mark.parametrize("grid", [1, 0.2, 1e-9])
def test_a_ring_that_crosses_itself_is_filled_or_refused(grid):
    rng = np.random.default_rng(0)
    rings = (rng.uniform(0, 5, (150, 7, 2)) / grid).round() * grid
    refused = np.isnan(POLYGON.to_shapes(POLYGON.read("a", rings), 0).bounds[:, 0])
    assert refused.mean() < 0.3
    rings, geometries = rings[~refused], filled(rings[~refused])
    expected = geometry_overlap(geometries, geometries[::-1])
    np.testing.assert_allclose(paired(rings, rings[::-1]), expected, atol=1e-9)


def test_bow_ties_and_overlapping_parts(monkeypatch):
    through_a_vertex = [[0, 0], [2, 2], [4, 4], [4, 0], [2, 2], [0, 4]]
    parts = [[0, 0, 3, 0, 3, 2, 0, 2], [1, 0, 4, 0, 4, 2, 1, 2]]
    shapes = [[[0, 0], [4, 4], [4, 0], [0, 4]], through_a_vertex, parts] * 3
    assert paired(shapes, [SQUARE] * 9).tolist() == [0.5] * 9
    monkeypatch.setattr(polygon_repair, "_MOST_PIECES", 20)
    assert paired(shapes, [SQUARE] * 9).tolist() == [0.5] * 9


def test_rings_without_area_meet_nothing():
    slanted = [[0.1, 0.2], [0.4, 0.8], [0.7, 1.4]]
    shapes = [np.empty((0, 2)), [[1, 1]], [[0, 0], [4, 4]], [[0, 0], [4, 4], [2, 2]], slanted]
    for metric in "iou", "ios":
        assert not paired(shapes, [SQUARE] * 5, metric=metric).any()
        assert not paired(shapes, shapes, metric=metric).any()


def test_the_enclosing_rectangle_has_the_least_area():
    boxes = boxcull.convert(NUCLEI, "polygon", "rotated_deg")
    least = shapely.area(shapely.oriented_envelope(shapely.polygons(NUCLEI)))
    np.testing.assert_allclose(boxes[:, 2] * boxes[:, 3], least)
    around = boxcull.convert(NUCLEI, "polygon", "quad")
    np.testing.assert_allclose(paired(NUCLEI, around, metric="ios"), 1)
