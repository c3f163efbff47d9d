"""Pascal VOC XML: a file for each image."""

from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import polars as pl

from boxcull._errors import InputError
from boxcull._io import limits
from boxcull._io.formats.folders import files_in, with_images
from boxcull._io.options import ReadOptions
from boxcull._io.table import Table, columns_of

_CORNERS = "xmin", "ymin", "xmax", "ymax"


class _Builder(ElementTree.TreeBuilder):
    """Refuses what could make a small file into a huge tree."""

    depth = 0

    def doctype(self, name: str, public: str | None, system: str | None) -> None:
        raise InputError("it has a DOCTYPE, which VOC does not use; remove that")

    def start(self, tag: Any, attributes: Any) -> Any:
        self.depth += 1
        limits.check_depth(self.depth)
        return super().start(tag, attributes)

    def end(self, tag: Any) -> Any:
        self.depth -= 1
        return super().end(tag)


def read(path: Path, options: ReadOptions) -> Table:
    files = files_in(path, ".xml")
    images, rows, owners, places = [], [], [], []
    for owner, (stem, file) in enumerate(files.items()):
        within = f"{stem}{file.suffix}, " * (file != path)
        try:
            root = ElementTree.parse(file, ElementTree.XMLParser(target=_Builder())).getroot()
        except (ElementTree.ParseError, ValueError, LookupError) as error:
            raise InputError(f"{within}it is not VOC XML: {error}") from None
        if root.tag != "annotation":
            raise InputError(f"{within}it is not VOC XML: its root is not <annotation>")
        images.append(_image(root))
        for number, found in enumerate(root.iterfind("object"), 1):
            corners = {corner: _text(found.find(f"bndbox/{corner}")) for corner in _CORNERS}
            # CVAT writes a rotation among an object's attributes.
            angle = _text(found.find("attributes/attribute[name='rotation']/value"))
            rows.append(_other_fields(found) | corners | ({"rotation": angle} if angle else {}))
            owners.append(owner)
            places.append(f"{within}object {number}")

    names = dict.fromkeys([*_CORNERS, "name", *(name for row in rows for name in row)])
    limits.check_width(len(names))
    cells = pl.DataFrame(rows, dict.fromkeys(names, pl.String))
    if "rotation" in cells:
        cells = cells.with_columns(pl.col("rotation").fill_null("0"))
    label = "name" if options.label_column is None else options.label_column
    box = _CORNERS if options.box_format in ("xyxy", "xyxy_inclusive") else None
    columns = columns_of(
        cells, options.replace(box_columns=box, label_column=label, image_column="")
    )
    table = Table.parse(cells, columns, places.__getitem__, decimal=options.decimal, from_text=True)
    table = with_images(table, dict(zip(files, images, strict=True)), np.array(owners, np.int64))
    # The VOC kit, whose sides include both ends, also counts pixels from 1.
    is_inclusive = columns.box_format == "xyxy_inclusive"
    return table.with_listings(about={"first_pixel": 1}) if is_inclusive else table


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
