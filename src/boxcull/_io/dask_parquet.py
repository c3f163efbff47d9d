"""Many Parquet files as one Dask DataFrame, and a Dask DataFrame as Parquet."""

import bisect
import contextlib
import functools
import glob
import itertools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
from dask.utils import natural_sort_key

from boxcull._errors import InputError
from boxcull._io.cells import typed
from boxcull._io.formats import geoparquet
from boxcull._io.messages import errors_from

_ROWS_PER_PIECE = 1_000_000
_STALE = b"ARROW:schema", b"pandas"  # Metadata that describes the columns and rows as they were.


class _Piece(NamedTuple):
    """Some row groups of one file."""

    path: Path
    fragment: Any
    first_row: int
    ranges: list[dict[str, Any]]  # Each named index that pandas stored as a start and a step.


class Dataset:
    """The files of a folder or glob, in the order of their names, with 2 before 10.

    Folders named like `image_id=7` give a column. Dask's own reader is not used, as it would
    drop the columns that the first file lacks, and round the others to that file's types.
    """

    def __init__(self, source: str) -> None:
        self._source, self._files = Path(source), _files_of(source)
        fragments, from_folders = _opened(self._files, source)
        self._pieces, counts, schemas, metadata = [], [], [], {}
        for path, fragment in zip(self._files, fragments, strict=True):
            with _reading(path):
                counts.append(fragment.metadata.num_rows)
                metadata[path] = fragment.metadata.metadata or {}
                ranges = _named_ranges(metadata[path], fragment.physical_schema.names)
                self._pieces += [_Piece(path, *piece, ranges) for piece in _pieces_of(fragment)]
                indexes = [pa.field(str(index["name"]), pa.int64()) for index in ranges]
                fields = [*indexes, *fragment.physical_schema, *from_folders]
                schemas.append(pa.schema(map(_decoded, fields)))
        self.geo, self.metadata = _shared_metadata(metadata)
        self._starts = [0, *itertools.accumulate(counts)]
        # An empty file's types are often mere defaults.
        self.schema = _common(list(itertools.compress(schemas, counts)) or schemas[:1], source)

    def __len__(self) -> int:
        return self._starts[-1]

    def check_apart_from(self, output: Path) -> None:
        """Refuses, before the work is done, an output that would replace or join other files."""
        target = output.resolve()
        if any(file.resolve().is_relative_to(target) for file in self._files):
            raise InputError("the input is there; choose another place", source=str(output))
        is_parquet = target.suffix.lower() in ("", ".parquet")
        if is_parquet and self._source.is_dir() and target.is_relative_to(self._source.resolve()):
            raise InputError(
                "it would become part of the input; choose another place", source=str(output)
            )
        for entry in target.iterdir() if target.is_dir() else ():
            if not entry.match("part-*.parquet"):
                raise InputError(
                    f"it holds {entry.name!r}; choose a new folder", source=str(output)
                )

    def place(self, row: int) -> str:
        """The file that holds a row of the whole, and the row there, counted from 1."""
        number = bisect.bisect_right(self._starts, row) - 1
        return f"{self._files[number]}: row {row - self._starts[number] + 1}"

    def frame(self) -> Any:
        meta = _as_pandas(self.schema.empty_table())
        if not self._pieces:
            return dd.from_pandas(meta)
        read = functools.partial(_partition, schema=self.schema)
        return dd.from_map(read, self._pieces, meta=meta, label="read", enforce_metadata=False)


def write(frame: Any, path: Path, metadata: dict[bytes, bytes]) -> int:
    """Writes one file if `path` ends in .parquet, or else a folder of them. Counts the rows.

    The partitions pass through this process one at a time. So only it need reach `path`, and no
    worker can still be writing there after a failure.
    """
    tables = (_as_arrow(part.compute(), metadata) for part in frame.to_delayed())
    if path.suffix.lower() == ".parquet":
        with pq.ParquetWriter(path, _as_arrow(frame._meta, metadata).schema) as writer:
            for table in tables:
                writer.write_table(table)
    else:
        path.mkdir()
        for number, table in enumerate(tables):
            pq.write_table(table, path / f"part-{number:05}.parquet")
    return int(ds.dataset(path, format="parquet").count_rows())


def _files_of(source: str) -> list[Path]:
    if Path(source).is_dir():
        # Writers keep their drafts and notes under names that begin so.
        found = [
            path
            for path in Path(source).rglob("*")
            if {".parquet", ".parq", ".pq"} & set(map(str.lower, path.suffixes[-2:]))
            and path.suffix != ".crc"
            and not any(name[0] in "._" for name in path.relative_to(source).parts)
        ]
    elif Path(source).exists():
        found = [Path(source)]
    else:
        found = list(map(Path, glob.glob(source, recursive=True)))  # noqa: PTH207
    files = sorted(filter(Path.is_file, found), key=lambda path: natural_sort_key(str(path)))
    if not files:
        raise InputError("no Parquet files are there", source=source)
    return files


def _opened(files: list[Path], source: str) -> tuple[Iterator[Any], list[Any]]:
    """Arrow's handle on each file, and the columns that only the folders below `source` give."""
    top = Path(*itertools.takewhile(lambda name: not glob.has_magic(name), Path(source).parts))
    top = Path(source) if Path(source).exists() else top
    folders = [
        dict(name.split("=", 1) for name in path.relative_to(top).parts[:-1] if "=" in name)
        for path in files
    ]
    for path, own in zip(files, folders, strict=True):
        if own.keys() != folders[0].keys():
            raise InputError(
                f"its folders name other columns than those of {files[0]}", source=str(path)
            )
    with _reading(files[0]):
        keys = [key for key in folders[0] if key not in pq.read_schema(files[0]).names]
        fields = [pa.field(key, _type_of({own[key] for own in folders})) for key in keys]
        whole = ds.dataset(
            [str(path.absolute()) for path in files],
            partitioning=ds.partitioning(pa.schema(fields), flavor="hive") if keys else None,
            partition_base_dir=str(top.absolute()),
        )
    return whole.get_fragments(), fields


def _type_of(values: set[str]) -> Any:
    """Arrow's own guess would make 7 of "007"."""
    is_whole = typed(pl.Series(list(values)), None).dtype == pl.Int64
    return pa.int64() if is_whole else pa.string()


def _pieces_of(fragment: Any) -> Iterator[tuple[Any, int]]:
    """Runs of row groups, which are the least that can be read alone, and their first rows."""
    groups = [group for group in fragment.row_groups if group.num_rows]
    starts = itertools.accumulate((group.num_rows for group in groups), initial=0)
    runs = itertools.groupby(zip(starts, groups, strict=False), lambda x: x[0] // _ROWS_PER_PIECE)
    for _, run in runs:
        firsts, members = zip(*run, strict=True)
        yield fragment.subset(row_group_ids=[group.id for group in members]), firsts[0]


def _named_ranges(metadata: dict[bytes, bytes], names: list[str]) -> list[dict[str, Any]]:
    indexes = json.loads(metadata.get(b"pandas", "{}")).get("index_columns", ())
    return [it for it in indexes if isinstance(it, dict) and it.get("name") not in (None, *names)]


def _shared_metadata(files: dict[Path, dict[bytes, bytes]]) -> tuple[Any, dict[bytes, bytes]]:
    """GeoParquet's description of the files, if any, and all the metadata to write."""
    described = {}
    for path, pairs in files.items():
        with errors_from(path):
            described[path] = geoparquet.parse(pairs[b"geo"]) if b"geo" in pairs else None
    geo, (first, *others) = geoparquet.merged(described), files.values()
    shared = {
        key: value
        for key, value in first.items()
        if key not in _STALE and all(other.get(key) == value for other in others)
    }
    return geo, shared | ({b"geo": json.dumps(geo).encode()} if geo else {})


def _decoded(field: Any) -> Any:
    """Each file has a dictionary of its own, so only the values can be compared."""
    kind = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
    return pa.field(field.name, pa.large_string() if pa.types.is_string_view(kind) else kind)


def _common(schemas: list[Any], source: str) -> Any:
    try:
        return pa.unify_schemas(schemas, promote_options="permissive")
    except pa.ArrowException as error:
        raise InputError(f"its files do not agree: {error}", source=source) from None


def _partition(piece: _Piece, schema: Any) -> pd.DataFrame:
    with _reading(piece.path):
        table = piece.fragment.to_table(schema=schema, use_threads=False)
    for index in piece.ranges:
        field, rows = schema.field(str(index["name"])), piece.first_row + np.arange(len(table))
        values = pa.array(index["start"] + index["step"] * rows, field.type)
        table = table.set_column(schema.get_field_index(field.name), field, values)
    return _as_pandas(table)


def _as_pandas(table: Any) -> Any:
    """With Arrow's types, so that a column with gaps or lists is written as it was read."""
    return table.to_pandas(types_mapper=pd.ArrowDtype, ignore_metadata=True)


def _as_arrow(part: pd.DataFrame, metadata: dict[bytes, bytes]) -> Any:
    return pa.Table.from_pandas(part, preserve_index=False).replace_schema_metadata(metadata)


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"it cannot be read as Parquet: {cause}", source=str(path)) from None
