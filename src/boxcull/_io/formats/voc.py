"""Pascal VOC XML: a file for each image."""

from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import polars as pl

from boxcull._io import limits
from boxcull._io.column_mapping import find_roles
from boxcull._io.formats.folders import files_in, own_roles, with_images
from boxcull._io.options import ReadOptions
from boxcull._io.table import Table

_CORNERS = "xmin", "ymin", "xmax", "ymax"


class _Builder(ElementTree.TreeBuilder):
    """Refuses what could make a small file into a huge tree."""

    depth = 0

    def doctype(self, name: str, public: str | None, system: str | None) -> None:
        raise ValueError("it has a DOCTYPE, which VOC does not use; remove that")

    def start(self, tag: Any, attributes: Any) -> Any:
        self.depth += 1
        limits.check_depth(self.depth)
        return super().start(tag, attributes)

    def end(self, tag: Any) -> Any:
        self.depth -= 1
        return super().end(tag)


def read(path: Path, reading: ReadOptions) -> Table:
    box_format = reading.box_format or "xyxy"
    if box_format not in ("xyxy", "xyxy_inclusive"):
        raise ValueError(f"VOC's boxes are 'xyxy' or 'xyxy_inclusive', not {box_format!r}")
    files = files_in(path, ".xml")
    images, rows, owners, places = [], [], [], []
    for owner, file in enumerate(files):
        within = f"{file.name}, " * (file != path)
        try:
            root = ElementTree.parse(file, ElementTree.XMLParser(target=_Builder())).getroot()
        except (ElementTree.ParseError, ValueError, LookupError) as error:
            raise ValueError(f"{within}it is not VOC XML: {error}") from None
        if root.tag != "annotation":
            raise ValueError(f"{within}it is not VOC XML: its root is not <annotation>")
        images.append(_image(root))
        for number, found in enumerate(root.iterfind("object"), 1):
            corners = {corner: _text(found.find(f"bndbox/{corner}")) for corner in _CORNERS}
            rows.append(_other_fields(found) | corners)
            owners.append(owner)
            places.append(f"{within}object {number}")

    names = dict.fromkeys([*_CORNERS, "name", *(name for row in rows for name in row)])
    limits.check_width(len(names))
    cells = pl.DataFrame(rows, dict.fromkeys(names, pl.String))
    label = "name" if reading.label_column is None else reading.label_column
    chosen = own_roles(reading, box_format=box_format, box_columns=_CORNERS, label_column=label)
    roles = find_roles(cells, chosen)
    sheet = Table.parse(cells, roles, places.__getitem__, decimal=reading.decimal, from_text=True)
    return with_images(sheet, [file.stem for file in files], owners, images)


def _other_fields(found: ElementTree.Element) -> dict[str, str | None]:
    """Nested ones, such as parts, as their XML."""
    fields: dict[str, str | None] = {}
    for child in found:
        if len(child) == 0:
            fields[child.tag] = _text(child)
        elif child.tag != "bndbox":
            xml = ElementTree.tostring(child, "unicode").strip()
            fields[child.tag] = (fields.get(child.tag) or "") + xml
    return fields


def _image(root: ElementTree.Element) -> dict[str, Any]:
    fields: dict[str, Any] = {"file_name": _text(root.find("filename"))}
    for side in "width", "height":
        digits = (_text(root.find(f"size/{side}")) or "").partition(".")[0]
        fields[side] = int(digits) if digits.isdecimal() else None
    return {name: value for name, value in fields.items() if value}


def _text(element: ElementTree.Element | None) -> str | None:
    return None if element is None else (element.text or "").strip() or None
