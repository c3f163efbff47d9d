"""GeoJSON: a row for each feature, with its properties and its geometry as columns."""

import math
import re
from pathlib import Path
from typing import Any, NamedTuple

from boxcull._errors import InputError
from boxcull._extras import require
from boxcull._io import limits
from boxcull._io.cells import ABSENT, as_frame, counted_from_one, to_json
from boxcull._io.formats import json_rows
from boxcull._io.formats.geoparquet import (
    CRS,
    GEOMETRY,
    LONGITUDE_LATITUDE,
    as_column,
    geometries_of,
    geometry_column,
    table_crs,
    unused,
    with_crs,
)
from boxcull._io.options import ReadOptions
from boxcull._io.table import Table, columns_of

_STANDARD_MEMBERS = "type", "geometry", "properties"
_MEMBER = "feature."  # Starts the heading for any other member of a feature, such as its id.
_MALFORMED = ValueError, TypeError, LookupError, AttributeError
_SNIFFED = 1 << 16
_FEATURE = re.compile(rb'"type"\s*:\s*"Feature(Collection)?"')
_CODE = re.compile(r"(?:urn:ogc:def:crs:)?(\w+):(?:[\d.]*:)?(\w+)")


class _Collection(NamedTuple):
    """The style of a table from GeoJSON."""

    members: dict[str, Any]  # All but the features.


def is_geojson(path: Path) -> bool:
    with path.open("rb") as file:
        return _FEATURE.search(file.read(_SNIFFED)) is not None


def read(path: Path, options: ReadOptions) -> Table:
    shapely = require("shapely", "GeoJSON")
    limits.check_files(path)
    members, features = _split(json_rows.parse(path.read_text(options.encoding).encode()))
    place = counted_from_one("feature")
    entries, geometries = [], []
    for row, feature in enumerate(features):
        if not (isinstance(feature, dict) and isinstance(feature.get("properties") or {}, dict)):
            raise InputError(f"{place(row)} is not a GeoJSON Feature")
        others = {_MEMBER + k: v for k, v in feature.items() if k not in _STANDARD_MEMBERS}
        entries.append(others | (feature.get("properties") or {}))
        if not feature.get("geometry"):
            raise InputError(f"{place(row)} has no geometry")
        try:
            geometries.append(shapely.geometry.shape(feature["geometry"]))
        except (shapely.errors.ShapelyError, *_MALFORMED) as error:
            raise InputError(f"{place(row)} has a malformed geometry: {error}") from None

    cells = json_rows.rows(entries)
    cells = as_frame([*cells, as_column(unused(GEOMETRY, cells.columns), geometries)])
    if options.box_columns is None and options.box_format in (None, "polygon"):
        options = options.replace(box_columns=[GEOMETRY], box_format="polygon")
    table = Table.parse(cells, columns_of(cells, options), place, style=_Collection(members))
    return with_crs(table, _crs_of(members))


def _split(document: Any) -> tuple[dict[str, Any], list[Any]]:
    """The collection's own members, and its features. QuPath writes a bare list of those."""
    if isinstance(document, list):
        return {}, document
    if isinstance(document, dict) and isinstance(document.get("features"), list):
        return {k: v for k, v in document.items() if k != "features"}, document["features"]
    if isinstance(document, dict) and document.get("type") == "Feature":
        return {}, [document]
    raise InputError("it is neither a FeatureCollection, a Feature nor a list of features")


def _crs_of(members: dict[str, Any]) -> str | None:
    """The member `crs` has left the standard, but GDAL still writes and reads it."""
    if "crs" not in members:
        return LONGITUDE_LATITUDE
    if members["crs"] is None:
        return None
    try:
        fields = members["crs"]["properties"]
        name = str(fields.get("name") or f"EPSG:{fields['code']}")
    except (LookupError, TypeError, AttributeError):
        raise InputError("its 'crs' has no name, such as 'urn:ogc:def:crs:EPSG::32633'") from None
    return code.expand(r"\1:\2") if (code := _CODE.fullmatch(name)) else name


def write(table: Table, path: Path, options: ReadOptions) -> list[str]:
    """One feature a line. Boxes become polygons, and keep their own numbers as properties."""
    shapely, crs = require("shapely", "GeoJSON"), table_crs(table)
    members = table.style.members if isinstance(table.style, _Collection) else _crs_member(crs)
    geometries = shapely.to_geojson(geometries_of(table))
    shape = table.columns.box if table.columns.box_format == "polygon" else ()
    cells = table.typed_cells()
    fields = {
        c.name: c.to_list() for c in cells if c.name not in (CRS, geometry_column(table), *shape)
    }

    with path.open("w", encoding="utf-8") as file:
        file.write(to_json({"type": "FeatureCollection", **members})[:-1] + ',"features":[')
        for row, geometry in enumerate(geometries):
            feature: dict[str, Any] = {"type": "Feature"}
            properties = {}
            for name, values in fields.items():
                value = values[row]
                if isinstance(value, float) and not math.isfinite(value):  # JSON has no NaN.
                    value = None
                if name.startswith(_MEMBER):
                    feature |= {} if value in (None, ABSENT) else {name[len(_MEMBER) :]: value}
                elif value is not ABSENT:
                    properties[name] = value
            text = to_json(feature | {"properties": properties})[:-1]
            file.write(f'{"," * (row > 0)}\n{text},"geometry":{geometry or "null"}}}')
        file.write("\n]}\n")
    return []


def _crs_member(crs: str | None) -> dict[str, Any]:
    if crs in (None, LONGITUDE_LATITUDE, "EPSG:4326"):
        return {}
    code = _CODE.fullmatch(str(crs))
    name = code.expand(r"urn:ogc:def:crs:\1::\2") if code else crs
    return {"crs": {"type": "name", "properties": {"name": name}}}
