"""Between class numbers and a list of class names."""

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from boxcull._inputs.arrays import Array
from boxcull._inputs.ids import nfc
from boxcull._io import limits
from boxcull._io.cells import as_ids, refuse_first
from boxcull._io.table import Table, naming


def with_names(sheet: Table, names: Any) -> Table:
    """The labels as names, all of which become the categories."""
    by_number = _by_number(names)
    if _own_names(sheet):
        return sheet
    used = None if sheet.labels is None else sheet.labels.distinct
    as_used = {} if used is None else {nfc(name): name for name in used}
    categories = {as_used.get(nfc(n), n): {"name": n} for n in by_number.values()}
    sheet = dataclasses.replace(sheet, catalogue=sheet.catalogue._replace(categories=categories))
    if sheet.labels is None or sheet.labels.distinct is not None:
        return sheet
    numbers = pl.Series(sheet.roles.label, sheet.labels.codes)
    column = numbers.cast(pl.Int64).replace_strict(by_number, default=None, return_dtype=pl.String)
    refuse_first(column.is_null(), numbers, sheet.place, f"one of the {len(by_number)} names")
    labels = as_ids(column, sheet.place, from_text=False)
    return dataclasses.replace(sheet, cells=sheet.cells.with_columns(column), labels=labels)


def class_numbers(sheet: Table, names: Any) -> Array:
    if sheet.labels is None:
        return np.zeros(len(sheet), np.int64)
    own = {} if names is None else _own_names(sheet)
    if (sheet.labels.distinct is None and not own) or len(sheet) == 0:
        return sheet.labels.codes
    if names is None:
        raise ValueError("YOLO text has class numbers, not names; list the names with names='FILE'")
    by_name = {nfc(name): number for number, name in _by_number(names).items()}
    labels = [nfc(own.get(label, label)) for label in sheet.labels.values().tolist()]
    if unknown := [label for label in dict.fromkeys(labels) if label not in by_name]:
        raise ValueError(f"the label {unknown[0]!r} is not among the {len(by_name)} names")
    return np.array([by_name[label] for label in labels])


def _own_names(sheet: Table) -> dict[Any, str]:
    categories = sheet.catalogue.categories or {}
    return {key: fields["name"] for key, fields in categories.items() if "name" in fields}


def _by_number(names: Any) -> dict[int, str]:
    if isinstance(names, str | os.PathLike):
        with naming(names):
            names = _listed_in(Path(names))
    pairs = names.items() if isinstance(names, Mapping) else enumerate(names)
    return {int(number): str(name) for number, name in pairs}


def _listed_in(path: Path) -> list[str]:
    limits.check_files(path)
    if path.suffix.lower() in (".yaml", ".yml", ".json"):
        raise ValueError("the names must be in a plain list, one a line")
    names = [line.strip() for line in path.read_text("utf-8-sig").strip().splitlines()]
    if "" in names:
        raise ValueError(
            f"the blank line after {names[names.index('') - 1]!r} may be a class; remove or name it"
        )
    return names
