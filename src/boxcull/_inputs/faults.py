"""The words for a bad row, once a kernel has noticed that there is one."""

from collections.abc import Callable
from typing import Any

import numpy as np

from boxcull import _formats as formats
from boxcull._inputs.arrays import Array

_NOT_FINITE = "is not finite; drop such rows first"

Faults = dict[str, Any]  # Each complaint, and a mask of the rows that earn it.
Name = str | Callable[[int], str]  # An argument's name, or what a file calls each row.


def raise_for_boxes(
    name: Name, rows: Array, box_format: int, bounds: Array, among: Any = True
) -> None:
    """Raise for the first bad row `among` those that matter. The kernels saw `bounds`."""
    if box_format == formats.MASK:
        return
    columns = rows.astype(np.float64).T
    limits = formats.LARGEST_COORDINATE
    if box_format == formats.XYZXYZ:
        limits = formats.LARGEST_COORDINATE_3D
    largest = limits[rows.itemsize]
    remedy = "pass float64 boxes" if rows.itemsize == 4 else "scale the boxes down"
    too_large = f"reaches past {largest:g}, where its size overflows; {remedy}"
    refused = ~(abs(bounds) <= largest).all(axis=1)

    faults = {_NOT_FINITE: ~np.isfinite(columns).all(axis=0), **_flips(columns, box_format)}
    if box_format == formats.QUAD:
        bent = "is concave or crosses itself; give its corners in order around it"
        faults[bent] = np.isnan(bounds[:, 0]) & (abs(columns) <= largest).all(axis=0)
    raise_first_fault(name, rows, faults | {too_large: refused}, among)


def _flips(columns: Array, box_format: int) -> Faults:
    if box_format == formats.QUAD:
        return {}
    if box_format == formats.INTERVAL:
        return {"ends before it starts; is its second number a length?": columns[1] < columns[0]}
    if box_format == formats.XYZXYZ:
        return {
            f"has {axis}2 < {axis}1; are its last three numbers sizes?": columns[i + 3] < columns[i]
            for i, axis in enumerate("xyz")
        }
    if box_format in formats.WITH_SIZES or box_format in formats.ANGLE_UNIT:
        return {
            "has a negative width; check box_format": columns[2] < 0,
            "has a negative height; check box_format": columns[3] < 0,
        }
    x1, y1, x2, y2 = formats.recast(box_format, formats.XYXY, *columns)
    one = " + 1" if box_format == formats.XYXY_INCLUSIVE else ""
    return {
        f"has x2{one} < x1; are these xywh boxes?": x2 < x1,
        f"has y2{one} < y1; are these xywh boxes?": y2 < y1,
    }


def raise_for_scores(scores: Array, *, name: Name, negative_is_bad: bool) -> None:
    faults = {_NOT_FINITE: ~np.isfinite(scores)}
    if negative_is_bad:
        faults["is negative, which cannot be decayed or used as a weight; are these logits?"] = (
            scores < 0
        )
    raise_first_fault(name, scores, faults)


def raise_first_fault(name: Name, values: Array, faults: Faults, among: Any = True) -> None:
    bad = np.logical_or.reduce(list(faults.values())) & among
    if bad.any():
        row = bad.argmax()
        complaint = next(text for text, rows in faults.items() if rows[row])
        place = f"{name}: row {row}" if isinstance(name, str) else name(int(row))
        raise ValueError(f"{place} {complaint} ({', '.join(map(str, values[row].flat))})")
