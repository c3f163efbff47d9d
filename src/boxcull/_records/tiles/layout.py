"""Where the tiles lie, and which scene each belongs to."""

import re
from pathlib import PureWindowsPath
from typing import NamedTuple

import numpy as np

from boxcull._errors import InputError
from boxcull._inputs.arrays import Array, ArrayLike, as_floats, as_numpy
from boxcull._shapes import FORMATS

TILE_NAMES = (
    # DOTA's devkit writes the scale of the scene, and MMRotate and Ultralytics the tile's size.
    r"(?P<scene>.+)__(?P<size>\d{2,})__(?P<x>\d+)___(?P<y>\d+)",
    r"(?P<scene>.+)__(?P<scale>\d(?:\.\d+)?)__(?P<x>\d+)___(?P<y>\d+)",
    r"(?P<scene>.+)_(?P<x>\d+)_(?P<y>\d+)_(?P<x2>\d+)_(?P<y2>\d+)",  # SAHI.
)
# These numbers might be a row and a column, so they count only where the origins confirm them.
_PLAIN_NAME = r"(?P<scene>.+?)[_-]x?(?P<x>\d+)[_-]y?(?P<y>\d+)"


class TileName(NamedTuple):
    scene: str
    corners: tuple[float, ...]  # x and y, and then x2 and y2 if the name gives them.
    scale: float  # By which the scene was resized before it was cut.


def split_name(name: str) -> tuple[str, str]:
    """A file's folder, with its last slash, and its stem."""
    path = PureWindowsPath(name)  # It splits at either kind of slash.
    stem = path.stem if path.suffix[1:2].isalpha() else path.name
    return name.removesuffix(path.name), stem


def parse_tile_name(name: str, patterns: tuple[str, ...] = TILE_NAMES) -> TileName | None:
    """The first of the regular expressions that fits the file's stem."""
    folder, stem = split_name(name)
    for pattern in patterns:
        if match := re.fullmatch(pattern, stem):
            parts = match.groupdict()
            x, y = float(parts["x"]), float(parts["y"])
            corners = x, y, *(float(parts[key]) for key in ("x2", "y2") if key in parts)
            if "size" in parts:
                corners = x, y, x + float(parts["size"]), y + float(parts["size"])
            if len(corners) == 2 or (corners[2] > x and corners[3] > y):
                scene = folder + parts.get("scene", "")
                return TileName(scene, corners, float(parts.get("scale", 1)))
    return None


def as_origins(origins: ArrayLike, count: int | None) -> Array:
    """(T, 2) or (T, 4), checked, in float64."""
    given = np.ascontiguousarray(as_floats("origins", origins), np.float64)
    count = len(given) if count is None else count
    if given.shape not in ((count, 2), (count, 4)):
        if count or given.size:
            problem = f"must have shape ({count}, 2) or ({count}, 4), not {given.shape}"
            raise InputError(problem, argument="origins")
        return np.empty((0, 4))
    FORMATS["xyxy"].checked_bounds("origins", np.tile(given, 2) if given.shape[1] == 2 else given)
    return given


class Scenes(NamedTuple):
    image_ids: Array | None  # By tile, where those of the rows named tiles and are to be replaced.
    numbers: Array  # By tile, from 0. Tiles of different numbers never join.


def find_scenes(given: ArrayLike, ids: Array, starts: Array, origins: Array) -> Scenes | None:
    """What the image ids of a list of tiles mean. None if they are places in a batch.

    `ids` are the `given` ones as int64.
    """
    tiles = np.flatnonzero(starts[1:] > starts[:-1])
    firsts = ids[starts[tiles]]
    if len(tiles) == 0 or (ids != firsts.repeat(np.diff(starts)[tiles])).any():
        return Scenes(None, np.zeros(len(origins), np.int64))  # One grid serves several scenes.

    # Where scenes are listed one after another, each grid starts at the same origin.
    grids = (origins[:, :2] == origins[0, :2]).all(axis=1).cumsum() - 1
    values = as_numpy("image_ids", given)[starts[tiles]]
    is_text = values.dtype.kind not in "biuf"
    if is_text and (names := scene_names(values.tolist(), origins[tiles])) is not None:
        distinct, numbers = np.unique(names, return_inverse=True)
        image_ids = np.empty(len(origins), distinct.dtype)
        image_ids[tiles] = names
        return Scenes(image_ids, _with_empty_tiles(numbers, tiles, grids))

    distinct, numbers = np.unique(firsts, return_inverse=True)
    are_places = not is_text and len(distinct) > 1 and _count_up(firsts, tiles, origins[:, :2])
    if are_places and _is_one_grid(origins[:, :2]):
        return None
    changes_within_a_grid = ((np.diff(numbers) != 0) & (np.diff(grids[tiles]) == 0)).any()
    if changes_within_a_grid and (are_places or len(distinct) == len(tiles)):
        problem = (
            "have image ids that would keep neighbours apart; if those name the tiles, remove them "
            "with tile.replace(image_ids=None), and give each scene its own id or its own call"
        )
        raise InputError(problem, argument="tiles")
    return Scenes(None, _with_empty_tiles(numbers, tiles, grids))


def _with_empty_tiles(numbers: Array, tiles: Array, grids: Array) -> Array:
    """`numbers` are the scenes of the `tiles` that have rows. An empty one goes with its grid."""
    if len(tiles) == len(grids):
        return numbers
    spare = numbers.max() + 1  # For those of a grid with no rows, or with several scenes.
    scene_of_grid, own = np.full(grids[-1] + 1, spare), grids[tiles]
    scene_of_grid[own] = numbers
    scene_of_grid[own[scene_of_grid[own] != numbers]] = spare
    scenes: Array = scene_of_grid[grids]
    scenes[tiles] = numbers
    return scenes


def scene_names(names: list[object], origins: Array) -> list[str] | None:
    """If each name holds its tile's origin, as those of the files of tiles do."""
    scenes = []
    for name, origin in zip(names, origins[:, :2].tolist(), strict=True):
        readings = (
            parse_tile_name(str(name), (pattern,)) for pattern in (*TILE_NAMES, _PLAIN_NAME)
        )
        tile = next(
            (t for t in readings if t and t.scale == 1 and [*t.corners[:2]] == origin), None
        )
        if tile is None:
            return None
        scenes.append(tile.scene)
    return scenes


def _count_up(ids: Array, tiles: Array, origins: Array) -> bool:
    """Whether each id could be its tile's place in a batch."""
    if not np.diff(origins[1:], axis=0).any(axis=1).all():  # Those are one tile of several scenes.
        return False
    batch_starts = tiles - ids
    steps = np.diff(batch_starts)
    # Only a pass over the full frame, which comes first or last, is in a batch of one.
    is_alone = steps == 1
    is_alone[0] &= tiles[0] > 0 or (origins[1] != origins[0]).any()
    is_alone[-1] &= ids[-1] > 0 or (origins[tiles[-1]] != origins[0]).any()
    is_next = (steps == 0) | (batch_starts[1:] > tiles[:-1]) & ~is_alone
    return bool(batch_starts[0] >= 0 and is_next.all())


def _is_one_grid(origins: Array) -> bool:
    """A pass over the full frame may repeat the first origin."""
    return len(np.unique(origins, axis=0)) >= max(len(origins) - 1, 2)


def infer_windows(origins: Array, reach: Array, scenes: Array) -> Array:
    """(T, 4), from how far each tile's boxes reach from its origin.

    Tiles are taken to be of one size. A pass over the full frame is known by sharing its origin
    with the first tile, and reaching further than any tile does.
    """
    is_first = (origins == origins.min(axis=0)).all(axis=1)
    candidates = np.flatnonzero(is_first)
    candidates = candidates[np.lexsort((-reach[candidates].sum(axis=1), scenes[candidates]))]
    _, furthest, counts = np.unique(scenes[candidates], return_index=True, return_counts=True)
    frames = candidates[furthest[counts > 1]]
    size = np.maximum(np.delete(reach, frames, axis=0).max(axis=0), grid_step(origins))
    windows = np.hstack([origins, origins + size])
    for frame in frames[(reach[frames] > 1.1 * size).any(axis=1)]:
        ends = windows[scenes == scenes[frame], 2:].max(axis=0)
        windows[frame, 2:] = np.maximum(ends, origins[frame] + reach[frame])
    return windows


def grid_step(origins: Array) -> Array:
    """The usual distance between columns of tiles, and between rows; 0 where there is only one."""
    usual = []
    for values in origins.T:
        steps = np.diff(np.unique(values))
        if len(steps) > 1 and steps[-1] < steps[-2]:  # The last was moved back to end in the scene.
            steps = steps[:-1]
        usual.append(np.sort(steps)[(len(steps) - 1) // 2] if len(steps) else 0.0)
    return np.array(usual)
