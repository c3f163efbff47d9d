"""Polygons from the cells of a table. Dask uses this too, so it needs no Polars."""

import json
import re
from typing import Any

import numpy as np

from boxcull._extras import require

NUMBER = r"[^\s,;\[\](){}]+"


def read_outlines(cells: list[Any]) -> Any:
    """From lists, their text, WKT or WKB. A cell that is none of those becomes None."""
    first = next(filter(None, (cell for cell in cells if isinstance(cell, str | bytes))), "")
    if isinstance(first, str) and not first.lstrip()[:1].isalpha():
        return list(map(_points, cells))
    shapely = require("shapely", "WKT or WKB")
    parse = shapely.from_wkb if isinstance(first, bytes) else shapely.from_wkt
    return parse(np.array(cells, object), on_invalid="ignore")


def _points(cell: Any) -> Any:
    if isinstance(cell, str):
        try:
            cell = json.loads(cell) if "[" in cell and "(" not in cell else re.findall(NUMBER, cell)
            cell = [float(value) if isinstance(value, str) else value for value in cell]
        except ValueError:
            return None
    is_points = isinstance(cell, list) and all(isinstance(point, dict) for point in cell)
    return [[point.get("x"), point.get("y")] for point in cell] if is_points else cell
