"""A file of detections from tiles: where each tile lies, and the file for the whole scenes."""

import re
from typing import Any, NamedTuple

import numpy as np

from boxcull._errors import InputError, Option
from boxcull._inputs.arrays import Array
from boxcull._io import images, segmentation
from boxcull._io.cells import as_ids, as_numbers, as_series
from boxcull._io.options import ReadOptions
from boxcull._io.table import Table
from boxcull._ops.grouping import group_numbers, in_groups
from boxcull._records.detections import Detections
from boxcull._records.headings.options import as_names, either, listed
from boxcull._records.tiles.layout import (
    TILE_NAMES,
    TileName,
    grid_step,
    parse_tile_name,
    scene_names,
    split_name,
)
from boxcull._records.tiles.tile_merging import merge_tiles

_FIELDS = {"scene": ".+", "*": ".*"} | dict.fromkeys(("x", "y", "x2", "y2"), r"-?\d+(?:\.\d+)?")
_SIZE = Option("tile_size", "WIDTH,HEIGHT")


class FoundTiles(NamedTuple):
    of_row: Array  # The rest are by tile.
    scenes: list[Any]  # Each one's id; None if the file has none.
    origins: Array
    sizes: Array  # Width and height, or NaN.
    scales: Array  # By which each scene was resized before it was cut.
    is_frame: Array  # Whether it is a pass over the whole scene.
    are_pixels: bool  # Whether the origins surely are, rather than rows and columns.


def find_tiles(
    table: Table, options: ReadOptions, columns: str | None, pattern: str | None, size: str | None
) -> FoundTiles:
    """From the origins' `columns`, or else from the images' names."""
    if columns is not None and pattern is not None:
        ways = either(Option("origin_columns"), Option("name_pattern"))
        raise InputError("pass ", *ways, ", not both")
    if columns is None:
        listing = table.images
        if options.images is not None and not any(listing.values()):
            listing = images.as_listing(options.images)
        tiles = _from_names(table, listing, pattern)
    else:
        tiles = _from_columns(table, as_names(columns))
    if size is not None:
        is_size = re.fullmatch(r"(\d*\.?\d+)(,\d*\.?\d+)?", size)
        if not is_size or not all(sides := [float(side) for side in size.split(",")]):
            raise InputError(f"must be like 640 or 1280,720, not {size!r}", argument="tile_size")
        tiles.sizes[~tiles.is_frame] = sides
    return tiles


def _from_names(table: Table, listing: Any, pattern: str | None) -> FoundTiles:
    """Tiles that are listed without detections count too, as they show how far a scene goes."""
    used = [] if table.image_ids is None else table.image_ids.values().tolist()
    ids = [*dict.fromkeys(used), *table.empty_images()]
    entries = images.entries_of(ids, listing)
    names = [str(entry.get("file_name", key)) for key, entry in zip(ids, entries, strict=True)]
    patterns = TILE_NAMES if pattern is None else (_as_regex(pattern),)
    parsed = [parse_tile_name(name, patterns) for name in names]
    scenes, tiles = {tile.scene for tile in parsed if tile}, []
    choices = either(Option("origin_columns", "X,Y"), Option("name_pattern", "{scene}_{x}_{y}"))
    if len(used) < len(table):
        raise InputError("no column names the tiles; say where they lie with ", *choices)
    for name, tile in zip(names, parsed, strict=True):
        # An image that is named as a scene is the full frame.
        if tile is None and (scene := "".join(split_name(name))) not in scenes:
            how = "by that pattern" if pattern else "as DOTA's or SAHI's tiles are"
            problem = f"the image {name!r} is not named {how}; say where they lie with "
            raise InputError(problem, *choices)
        tiles.append(tile or TileName(scene, (0, 0), 1))

    origins = np.array([tile.corners[:2] for tile in tiles]).reshape(-1, 2)
    sizes = np.array([[e.get("width"), e.get("height")] for e in entries], float).reshape(-1, 2)
    for place, tile in enumerate(tiles):
        if len(tile.corners) == 4 and np.isnan(sizes[place]).any():
            sizes[place] = tile.corners[2:] - origins[place]
    place_of = {key: place for place, key in enumerate(ids)}
    of_row = np.array([place_of[key] for key in used], np.int64)
    scales = np.array([tile.scale for tile in tiles])
    is_frame = np.array([tile is None for tile in parsed], bool)
    of_tile = [tile.scene for tile in tiles]
    return FoundTiles(of_row, of_tile, origins, sizes, scales, is_frame, pattern is None)


def _as_regex(pattern: str) -> str:
    """For a file's stem, so any extension is dropped."""
    parts = re.split(r"\{(.*?)\}", re.sub(r"\.[A-Za-z]\w*$", "", pattern))
    fields = [field for field in parts[1::2] if field != "*"]
    is_known = {"x", "y"} <= set(fields) <= set(_FIELDS) and len(set(fields)) == len(fields)
    if not is_known or ("x2" in fields) != ("y2" in fields):
        problem = (
            "must have {x} and {y}, and may have {scene}, {x2} with {y2}, and {*} for any text"
        )
        raise InputError(problem, argument="name_pattern")
    parts[::2] = map(re.escape, parts[::2])
    parts[1::2] = (_FIELDS[f] if f == "*" else f"(?P<{f}>{_FIELDS[f]})" for f in parts[1::2])
    return "".join(parts)


def _from_columns(table: Table, names: list[str]) -> FoundTiles:
    if len(names) not in (2, 4) or not set(names) <= set(table.cells.columns):
        problem = f"must name two or four of the columns {listed(table.cells.columns)}"
        raise InputError(problem, argument="origin_columns")
    sides = [as_numbers(table.cells[name], table.place, table.decimal) for name in names]
    corners = np.column_stack(sides).astype(np.float64) + 0.0  # The two zeros get the same bits.
    codes = [] if table.image_ids is None else [table.image_ids.codes]
    keys = [side.copy().view(np.int64) for side in corners.T]
    order, stops = in_groups(len(table), [*keys, *codes])
    of_row, rows = group_numbers(order, stops), order[stops - 1]
    corners = corners[rows]

    scenes = table.take(rows).image_of_rows()
    names_tiles = table.image_ids is not None and len(set(scenes)) == len(scenes)
    if names_tiles and (corners != corners[:1]).any():
        scenes = scene_names(scenes, corners) or []
    if len(scenes) < len(rows):
        problem = "each tile is an image of its own, so none could join; name the scene with "
        column, none = Option("image_column", "NAME"), Option("image_column", "")
        raise InputError(problem, column, ", or for one scene pass ", none)
    sizes = corners[:, 2:] - corners[:, :2] if len(names) == 4 else corners * np.nan
    scales, is_frame = np.ones(len(rows)), np.zeros(len(rows), bool)
    return FoundTiles(of_row, scenes, corners[:, :2], sizes, scales, is_frame, len(names) == 4)


def merged(table: Table, tiles: FoundTiles, **options: Any) -> Table:
    """The rows that `merge_tiles` gives for each scene, under that scene's id."""
    if len(table) == 0:
        return table
    numbers = {scene: number for number, scene in enumerate(dict.fromkeys(tiles.scenes))}
    scene_of = np.array([numbers[scene] for scene in tiles.scenes])
    by_scene = scene_of.argsort(kind="stable")
    members = np.split(by_scene, scene_of[by_scene].searchsorted(np.arange(1, len(numbers))))
    if options["coordinates"] == "tile":
        _refuse_grid_numbers(tiles, max(members, key=len))

    table = _in_pixels(table, tiles, options["coordinates"])
    every = Detections(
        table.boxes,
        table.scores,
        table.labels and table.labels.codes,
        box_format=table.columns.box_format,
        columns={"row": np.arange(len(table))},
        masks=table.masks,
        keypoints=table.keypoints,
    )
    windows = _windows(tiles, members)
    if (tiles.scales != 1).any():
        if windows is tiles.origins:
            raise InputError("its tiles were cut at several scales; pass ", _SIZE)
        every = every._moved(1 / tiles.scales[tiles.of_row, None], (0, 0))  # type: ignore[arg-type]

    parts = []
    for number, rows in every.replace(image_ids=scene_of[tiles.of_row])._rows_by_image().items():
        batch = every[rows].replace(image_ids=members[number].searchsorted(tiles.of_row[rows]))
        try:
            parts.append(merge_tiles(batch, windows[members[number]], **options))
        except InputError as error:
            if error.argument != "tiles" or error.row is None:
                raise
            raise InputError(f"{table.place(int(rows[error.row]))} ", *error.args) from None
    return _as_table(table, Detections.concat(parts), tiles)


def _refuse_grid_numbers(tiles: FoundTiles, of_scene: Array) -> None:
    """Taken for pixels, rows and columns would pile a scene's tiles on top of each other."""
    if not tiles.are_pixels and grid_step(tiles.origins[of_scene]).max() == 1:
        raise InputError(
            "its tiles' origins are 1 apart, so they look like rows and columns; multiply those "
            "by the step between tiles, in two new columns, and name these in ",
            Option("origin_columns", "X,Y"),
        )


def _windows(tiles: FoundTiles, members: list[Array]) -> Array:
    """Each tile's corners in its scene; or only the origins, if a tile's size is unknown."""
    windows: Array = np.hstack([tiles.origins, tiles.origins + tiles.sizes]) / tiles.scales[:, None]
    if np.isnan(windows[~tiles.is_frame]).any():
        return tiles.origins
    for scene in members if np.isnan(windows).any() else ():  # A frame ends where its tiles do.
        own = windows[scene]
        windows[scene] = np.where(np.isnan(own), np.nanmax(own, axis=0), own)
    return windows


def _in_pixels(table: Table, tiles: FoundTiles, coordinates: str) -> Table:
    """With every shape decoded, as one that was left in its cells would not move."""
    box_format, sizes = table.columns.box_format, tiles.sizes[tiles.of_row]
    folder = Option("images", "FOLDER")
    ways = [folder] if tiles.is_frame.any() else either(_SIZE, folder)  # A frame has its own size.
    if coordinates == "tile" and images.is_normalized(table.boxes, box_format):
        if np.isnan(sizes).any():
            raise InputError("its boxes are normalized; pass ", *ways)
        table = images.scaled(table, sizes)
    if box_format in ("polygon", "mask"):
        table = table.replace(masks=None)
    elif table.masks is None and any(segmentation.outlines(table) or ()):
        if np.isnan(sizes).any() or coordinates != "tile":
            raise InputError("its outlines need their images' sizes; pass ", *ways)
        table = segmentation.with_shapes(table, sizes, "segm")
    if table.keypoints is None and segmentation.KEYPOINTS in table.cells:
        table = segmentation.with_shapes(table, sizes, "keypoints")
    return table


def _as_table(table: Table, result: Detections, tiles: FoundTiles) -> Table:
    rows = result.columns["row"]
    kept = table.take(rows).with_scores(result.scores).with_boxes(result.boxes)
    if result.masks is not None:
        kept = segmentation.with_masks(kept, result.masks)
    if result.keypoints is not None:
        kept = segmentation.with_keypoints(kept, result.keypoints)
    kept = kept.replace(was_normalized=False, empty_rows=None)
    if table.image_ids is None:
        return kept
    scenes = [tiles.scenes[tile] for tile in tiles.of_row[rows].tolist()]
    if scenes == kept.image_of_rows():
        return kept
    kept = kept.with_image_ids(as_ids(as_series("", scenes), kept.place, may_mix=True))
    is_listed = table.listings.images is not None
    return kept.with_listings(images={scene: {} for scene in tiles.scenes} if is_listed else None)
