"""GeoParquet: Parquet with geometries as WKB, which its `geo` metadata describes.

The coordinate reference system (CRS) also goes into a column, `CRS`, so that it follows the rows
through a record, and into formats that have no other place for it.
"""

import contextlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from boxcull._errors import InputError
from boxcull._extras import require
from boxcull._inputs.arrays import Array
from boxcull._io.formats import parquet
from boxcull._io.messages import notes
from boxcull._io.options import ReadOptions
from boxcull._io.table import Table
from boxcull._records.headings.mapping import find_columns
from boxcull._records.headings.options import listed
from boxcull._shapes import FORMATS
from boxcull._shapes.base import NoConversionError

CRS, GEOMETRY = "geometry_crs", "geometry"
LONGITUDE_LATITUDE = "OGC:CRS84"  # What this format and GeoJSON mean where they name no CRS.

Geo = dict[str, Any]  # The metadata.


def is_geoparquet(path: Path) -> bool:
    with contextlib.suppress(pl.exceptions.PolarsError), path.open("rb") as file:
        return "geo" in pl.read_parquet_metadata(file)
    return False  # Plain Parquet's reader says what is wrong with it.


def read(path: Path, options: ReadOptions) -> Table:
    if not is_geoparquet(path):
        raise InputError("it is not Parquet with 'geo' metadata")
    with path.open("rb") as file:
        geo = parse(pl.read_parquet_metadata(file)["geo"])
        file.seek(0)
        headings = list(pl.read_parquet_schema(file))
    table = parquet.read(path, choose_shape(headings, geo, options))
    if table.columns.box == (name := geo["primary_column"],):
        # As Shapely's, which formats of text write as WKT.
        table = table.with_columns(as_column(name, geometries_of(table)))
    return with_crs(table, crs_of(geo))


def suits(table: Table) -> bool:
    """Polygons that plain Parquet held as lists or bytes go back as they came."""
    box, is_polygon = table.columns.box, table.columns.box_format == "polygon"
    if CRS in table.cells or "geo" in table.metadata:
        return is_polygon or geometry_column(table) is not None
    return is_polygon and len(box) == 1 and table.cells[box[0]].dtype in (pl.Object, pl.String)


def write(table: Table, path: Path, options: ReadOptions) -> list[str]:
    own, crs, metadata = geometry_column(table), table_crs(table), dict(table.metadata)
    cells = table.typed_cells().drop(CRS, *(() if own else table.columns.box), strict=False)
    name, is_described = own or unused(GEOMETRY, cells.columns), own and "geo" in metadata
    if not is_described or cells[name].dtype == pl.Object:
        geometries = geometries_of(table)
        wkb = require("shapely", "GeoParquet").to_wkb(geometries, flavor="iso")
        cells = cells.with_columns(pl.Series(name, wkb.tolist(), pl.Binary))
        if not is_described:
            metadata["geo"] = json.dumps(_describe(name, geometries, crs))
    table = table.replace(cells=cells, metadata=metadata, from_text=False)
    return parquet.write(table, path, options)


# The metadata


def parse(text: str | bytes) -> Geo:
    try:
        geo: Geo = json.loads(text)
        geo["columns"][geo["primary_column"]]["encoding"]
    except (ValueError, LookupError, TypeError):
        raise InputError("its 'geo' metadata does not describe a geometry column") from None
    return geo


def crs_of(geo: Geo) -> str | None:
    """A code such as "EPSG:32633" if it has one, or else its whole definition. None is unknown."""
    crs = geo["columns"][geo["primary_column"]].get("crs", LONGITUDE_LATITUDE)
    if not isinstance(crs, dict):
        return crs and str(crs)
    return "{authority}:{code}".format(**crs["id"]) if "id" in crs else json.dumps(crs)


def merged(files: dict[Path, Geo | None]) -> Geo | None:
    """The metadata for rows from all those files, which must share one CRS."""
    (first_path, first), *_ = files.items()
    for path, geo in files.items():
        if _summary(geo) != _summary(first):
            problem = f"it has {_summary(geo)}, but {first_path} has {_summary(first)}"
            raise InputError(problem, source=str(path))
    if first is None:
        return None
    columns = {}
    for name, column in first["columns"].items():
        alike = [geo["columns"].get(name, {}) for geo in files.values() if geo]
        # What holds for only some of the files, such as each one's extent, is left out.
        shared = {k: v for k, v in column.items() if all(c.get(k, ...) == v for c in alike)}
        own_crs = {"crs": column["crs"]} if "crs" in column else {}
        columns[name] = {"geometry_types": [], **shared, **own_crs}
    return {**first, "columns": columns}


def _summary(geo: Geo | None) -> str:
    if geo is None:
        return "no 'geo' metadata"
    return f"geometries in {geo['primary_column']!r} with the CRS {crs_of(geo)}"


def choose_shape(headings: Sequence[str], geo: Geo, options: ReadOptions) -> ReadOptions:
    """Options that select the geometry, unless other columns hold a box or the user names one."""
    name, columns = geo["primary_column"], geo["columns"]
    kinds = columns[name].get("geometry_types") or ["Polygon"]
    has_area = any("Polygon" in kind or "Collection" in kind for kind in kinds)
    if options.box_columns is not None or options.box_format not in (None, "polygon"):
        return options
    if options.box_format is None and options.iou_type != "segm":
        if box := _box_among([heading for heading in headings if heading not in columns]):
            if has_area and options.iou_type is None:
                notes.info("The shapes are %s; --iou-type segm takes %r instead", listed(box), name)
            return options
        if not has_area:
            return options
    if (encoding := columns[name]["encoding"]) != "WKB":
        raise InputError(f"its geometries are encoded as {encoding!r}; save them as WKB")
    return options.replace(box_columns=[name], box_format="polygon")


def _box_among(headings: Sequence[str]) -> tuple[str, ...]:
    """A box in one column, such as `bbox`, is only GeoParquet's index of the geometries."""
    only_the_box = ReadOptions(score_column="", label_column="", image_column="")
    with contextlib.suppress(InputError):
        if len(box := find_columns(headings, only_the_box).box) >= 4:
            return box
    return ()


def _describe(name: str, geometries: Array, crs: str | None) -> Geo:
    kinds = {shape.geom_type + " Z" * shape.has_z for shape in geometries if shape is not None}
    column: Geo = {"encoding": "WKB", "geometry_types": sorted(kinds)}
    if crs != LONGITUDE_LATITUDE:
        column["crs"] = crs and _as_projjson(crs)
    return {"version": "1.1.0", "primary_column": name, "columns": {name: column}}


def _as_projjson(crs: str) -> Geo:
    pyproj = require("pyproj", "a CRS in GeoParquet")
    try:
        definition: Geo = pyproj.CRS(crs).to_json_dict()
    except pyproj.exceptions.CRSError:
        raise InputError(f"{crs!r:.60} is no known CRS; name one such as 'EPSG:32633'") from None
    return definition


# A table's geometries and CRS, for this format and GeoJSON


def as_column(name: str, geometries: Any) -> pl.Series:
    return pl.Series(name, list(geometries), pl.Object)


def with_crs(table: Table, crs: str | None) -> Table:
    if crs is None:
        return table
    # Features lie on one map, so a property that differs for each is no sign of several images.
    table = table.replace(columns=table.columns._replace(doubtful=()))
    name = unused(CRS, table.cells.columns)
    return table.with_columns(pl.repeat(crs, len(table.cells), eager=True).alias(name))


def table_crs(table: Table) -> str | None:
    if not len(table) and "geo" in table.metadata:
        return crs_of(parse(table.metadata["geo"]))
    distinct = list(dict.fromkeys(table.cells[CRS].to_list() if CRS in table.cells else []))
    if len(distinct) > 1:
        problem = f"the rows differ in {CRS!r}, as in {distinct[0]!r:.40} and {distinct[1]!r:.40}"
        raise InputError(f"{problem}; reproject them to one CRS")
    return str(distinct[0]) if distinct and distinct[0] else None


def geometry_column(table: Table) -> str | None:
    """The column of WKB or Shapely geometries, which are the shapes or lie beside the boxes."""
    names = [parse(table.metadata["geo"])["primary_column"]] if "geo" in table.metadata else []
    names += table.columns.box * (table.columns.box_format == "polygon") + (GEOMETRY,)
    for name in names:
        first = next(filter(None, table.cells[name]), b"") if name in table.cells else None
        if isinstance(first, bytes) or hasattr(first, "geom_type"):
            return str(name)
    return None


def geometries_of(table: Table) -> Array:
    """Shapely's: those that the table holds, or else the outlines of its shapes."""
    shapely, name = require("shapely", "writing geometries"), geometry_column(table)
    if name is None:
        box_format = FORMATS[table.columns.box_format]
        try:
            return box_format.outlines(table.boxes).to_shapely()
        except NoConversionError:
            raise InputError(f"{box_format!r} has no outline; write a table, such as CSV") from None
    cells = np.fromiter(table.cells[name].to_list(), object)
    try:
        geometries: Array = cells if shapely.is_geometry(cells).any() else shapely.from_wkb(cells)
    except (shapely.errors.ShapelyError, TypeError) as error:
        raise InputError(f"{name!r} does not hold geometries as WKB: {error}") from None
    return geometries


def unused(name: str, headings: Sequence[str]) -> str:
    if name in headings:
        raise InputError(f"the name {name!r} is needed for the geometries; rename that column")
    return name
