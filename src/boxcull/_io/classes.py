"""Between class numbers and class names."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from boxcull._errors import InputError, Option
from boxcull._inputs.arrays import Array
from boxcull._inputs.names import NameDict
from boxcull._io import limits
from boxcull._io.cells import Ids, as_ids, as_series, refuse_first
from boxcull._io.messages import errors_from
from boxcull._io.table import Table
from boxcull._records.lookup import Listing


def counted_from_zero(table: Table, first_class: int) -> Table:
    if not len(table) or not first_class:
        return table
    if table.labels is None or table.labels.distinct is not None or own_names(table):
        raise InputError("it has no class numbers for ", Option("first_class"), " to lower")
    given = pl.Series(table.columns.label, table.labels.codes).cast(pl.Int64)
    wanted = f"a class counted from {first_class}; check ", Option("first_class")
    refuse_first(given < first_class, given, table.place, *wanted)
    lowered = given - first_class
    return table.with_columns(lowered).replace(labels=Ids(lowered.to_numpy()))


def with_names(table: Table, names: Any) -> Table:
    """The labels as names, all of which become the categories."""
    by_number = names_by_number(names)
    if own_names(table):
        return table
    used = None if table.labels is None else table.labels.distinct
    as_used = NameDict(() if used is None else zip(used, used, strict=True))
    table = table.with_listings(
        categories={as_used.get(name, name): {"name": name} for name in by_number.values()}
    )
    if table.labels is None or table.labels.distinct is not None:
        return table
    numbers = pl.Series(table.columns.label, table.labels.codes)
    if not (used_numbers := set(numbers.unique())) <= by_number.keys():
        by_id = _category_ids(names)  # They are no class indices, but may be category ids.
        by_number = by_id if used_numbers <= by_id.keys() else by_number
    column = numbers.cast(pl.Int64).replace_strict(by_number, default=None, return_dtype=pl.String)
    is_from_one = numbers.min() != 0 and numbers.max() == len(by_number)
    hint = ["; if it counts classes from 1, pass ", Option("first_class", 1)] * is_from_one
    refuse_first(
        column.is_null(), numbers, table.place, f"one of the {len(by_number)} names", *hint
    )
    return table.with_columns(column).replace(labels=as_ids(column, table.place))


def with_category_ids(table: Table, names: Any) -> Table:
    """Where `names` is a COCO document, its ids in place of names, as pycocotools needs."""
    by_id = _category_ids(names)
    id_of = NameDict((name, key) for key, name in by_id.items())
    if not id_of or table.labels is None or table.labels.distinct is None:
        return table
    column = as_series(str(table.columns.label), _looked_up(table.labels.values().tolist(), id_of))
    table = table.with_listings(categories={key: {"name": name} for key, name in by_id.items()})
    return table.with_columns(column).replace(labels=as_ids(column, table.place))


def _category_ids(names: Any) -> dict[Any, str]:
    """Each name by its id, if `names` is the path of a COCO document."""
    if not isinstance(names, str | os.PathLike) or Path(names).suffix.lower() != ".json":
        return {}
    with errors_from(names):
        return _categories(Path(names))


def class_numbers(table: Table, names: Any) -> tuple[Array, list[str]]:
    """Each row's class, counted from 0; and the names, if it was the table that listed them."""
    if table.labels is None or not len(table):
        return np.zeros(len(table), np.int64), []
    own = own_names(table)
    if table.labels.distinct is None and not own:
        return table.labels.codes, []
    listed = []
    if names is not None:
        number_of = NameDict((name, number) for number, name in names_by_number(names).items())
        labels = [own.get(label, label) for label in table.labels.values().tolist()]
    elif table.labels.distinct is None:
        number_of = NameDict((key, number) for number, key in enumerate(sorted(own)))
        labels, listed = table.labels.codes.tolist(), [str(own[key]) for key in number_of]
    else:
        raise InputError(
            "YOLO text has class numbers, not names; list the names with ", Option("names", "FILE")
        )
    return np.array(_looked_up(labels, number_of)), listed


def _looked_up(labels: list[Any], number_of: NameDict) -> list[Any]:
    numbers = {label: number_of.get(label) for label in dict.fromkeys(labels)}
    for label, number in numbers.items():
        if number is None:
            raise InputError(f"the label {label!r} is not among the {len(number_of)} names")
    return [numbers[label] for label in labels]


def own_names(table: Table) -> dict[Any, str]:
    categories: Listing = table.listings.categories or {}
    return {key: fields["name"] for key, fields in categories.items() if "name" in fields}


def names_by_number(names: Any) -> dict[int, str]:
    if isinstance(names, str | os.PathLike):
        with errors_from(names):
            return names_by_number(_listed_in(Path(names)))
    pairs = names.items() if isinstance(names, Mapping) else enumerate(names)
    return {int(number): str(name) for number, name in pairs}


def read_yaml(path: Path, encoding: str = "utf-8-sig") -> dict[str, Any]:
    import yaml

    limits.check_files(path)
    try:
        content = yaml.safe_load(path.read_text(encoding))
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"it is not YAML: {' '.join(str(error).split())}") from None
    if isinstance(content, dict) and content.get("nc") in range(100_000):
        content.setdefault("names", list(range(int(content["nc"]))))
    if not isinstance(content, dict) or not isinstance(content.get("names"), list | dict):
        raise InputError("it has no list of 'names', as a YOLO data set's data.yaml has")
    return content


def _listed_in(path: Path) -> Any:
    if path.suffix.lower() in (".yaml", ".yml"):
        return read_yaml(path)["names"]
    if path.suffix.lower() == ".json":
        return list(_categories(path).values())
    limits.check_files(path)
    names = [line.strip() for line in path.read_text("utf-8-sig").strip().splitlines()]
    if "" in names:
        raise InputError(
            f"the blank line after {names[names.index('') - 1]!r} may be a class; remove or name it"
        )
    return names


def _categories(path: Path) -> dict[Any, str]:
    """By rising id, less any that has no objects and is only the parent of others."""
    limits.check_files(path)
    document = json.loads(path.read_text("utf-8-sig"))
    try:
        entries = sorted(document["categories"], key=lambda entry: entry["id"])
        used = {entry["category_id"] for entry in document.get("annotations", ())}
        return {
            entry["id"]: entry["name"]
            for entry in entries
            if entry["id"] in used
            or not any(
                it is not entry and it.get("supercategory") == entry["name"] for it in entries
            )
        }
    except (KeyError, TypeError):
        raise InputError("it has no COCO 'categories' with an id and a name each") from None
