"""Between `Detections` and other libraries' results. The methods there describe each converter.

A library is imported only to make its own type. What has no field goes to or from `columns`.
"""

import re
import zlib
from collections.abc import Container, Mapping
from importlib import import_module
from typing import Any, TypeVar

import numpy as np

from boxcull._errors import InputError, Option
from boxcull._inputs.arrays import Array, ArrayLike, as_floats, as_numpy, is_tensor
from boxcull._inputs.foreign import converter_for, wrong_type
from boxcull._inputs.ids import as_group_ids, nfc
from boxcull._inputs.options import choose
from boxcull._ops.conversion import convert
from boxcull._records.detections import Detections
from boxcull._records.headings.doubtful_columns import check_rows_are_apart
from boxcull._records.headings.keys import ColumnValues
from boxcull._records.headings.mapping import ColumnMap, find_columns, headings_for
from boxcull._records.headings.options import ColumnOptions
from boxcull._records.letterbox import letterbox
from boxcull._records.lookup import joined_id
from boxcull._shapes import FORMATS
from boxcull._shapes.base import TORCHVISION_TAGS
from boxcull._shapes.masks import Masks, as_masks

Record = TypeVar("Record", bound=Detections)

_ORIENTED = "quad", "rotated_deg", "rotated_rad", "cxcywhr"
_FIELD_OF_FORMAT = {"mask": "masks", "pose": "keypoints"}
_CORNERS_KEY = "xyxyxyxy"  # Where supervision keeps oriented boxes.
_LIKE_LABELS = re.compile(r"(\w+_)?(labels?|cls|class(es)?|category|categories)(_ids?)?")


# supervision


def from_supervision(cls: type[Record], detections: Any) -> Record:
    if converter_for(detections) != "from_supervision":
        raise wrong_type("detections", "a supervision.Detections", detections)
    count, data = len(detections), dict(detections.data)
    if detections.tracker_id is not None:
        data["tracker_id"] = detections.tracker_id
    for key, value in detections.metadata.items():
        data.setdefault(key, np.fromiter([value] * count, object, count))
    corners, masks = data.pop(_CORNERS_KEY, None), detections.mask
    if hasattr(masks, "offsets"):  # A CompactMask, which need never become full frames.
        crops = [masks.crop(row) for row in range(count)]
        masks = Masks.from_dense(crops, masks.offsets, masks.image_shape) if count else []
    labels = detections.class_id
    if "class_name" in data and (
        labels is None or np.array_equal(labels, _class_ids(data["class_name"]))
    ):
        labels = data.pop("class_name")
    return _record(
        cls,
        {"image_ids": data.pop("image_id", None), **data},
        boxes=detections.xyxy if corners is None else corners,
        box_format="xyxy" if corners is None else "quad",
        scores=detections.confidence,
        labels=labels,
        masks=masks,
    )


def to_supervision(record: Detections) -> Any:
    if len(record._rows_by_image()) > 1:
        raise InputError("supervision's Detections hold one image; convert each of by_image()")
    fields = {key: as_numpy(key, values) for key, values in _as_arrays(record).items()}
    boxes, labels = fields.pop("boxes"), fields.pop("labels", None)
    if record.box_format in _ORIENTED:
        fields[_CORNERS_KEY] = convert(boxes, record.box_format, "quad").reshape(-1, 4, 2)
        boxes = convert(boxes, record.box_format, "xyxy")
    if "image_ids" in fields:
        fields["image_id"] = fields.pop("image_ids")
    if labels is not None:
        as_group_ids("labels", labels, len(labels))  # Refuses fractions and gaps.
        if any(isinstance(label, str | bytes) for label in labels.tolist()):
            fields["class_name"], labels = labels, _class_ids(labels)
        labels = labels.astype(np.int64)
    return import_module("supervision").Detections(
        xyxy=boxes,
        mask=fields.pop("masks", None),
        confidence=fields.pop("scores", None),
        class_id=labels,
        tracker_id=fields.pop("tracker_id", None),
        data=fields,
    )


def _class_ids(names: Any) -> Array:
    """Checksums, so that a name has one number in every image, in predictions and in the truth."""
    return np.array([zlib.crc32(nfc(str(name)).encode()) >> 1 for name in names], np.int64)


# Ultralytics


def from_ultralytics(cls: type[Record], results: Any) -> Record:
    if isinstance(results, list | tuple):
        return _batch(cls, [from_ultralytics(cls, each) for each in results])
    if converter_for(results) != "from_ultralytics":
        raise wrong_type("results", "an Ultralytics Results, or a list of them", results)
    found = results.boxes if results.obb is None else results.obb
    if found is None:
        raise InputError("holds no boxes; is it a classifier's?", argument="results")
    labels, is_oriented = _integers(found.cls), results.obb is not None
    columns = {"class_name": np.array([results.names[label] for label in labels.tolist()], str)}
    if found.id is not None:
        columns["tracker_id"] = _integers(found.id)
    return cls(
        found.xywhr if is_oriented else found.xyxy,
        found.conf,
        labels,
        box_format="rotated_rad" if is_oriented else "xyxy",
        columns=columns,
        masks=None if results.masks is None else _in_image(results.masks.data, results.orig_shape),
        keypoints=None if results.keypoints is None else results.keypoints.data,
    )


def _in_image(dense: ArrayLike, image_hw: tuple[int, int]) -> Masks:
    """Unless asked for `retina_masks`, Ultralytics leaves masks in the network's letterbox."""
    masks, input_hw = _binary(dense), tuple(dense.shape[1:])
    if input_hw == tuple(image_hw):
        return masks
    return masks.transform(*letterbox("center", input_hw, image_hw, exact=True).inverse())


def _integers(values: ArrayLike) -> ArrayLike:
    return values.long() if is_tensor(values) else values.astype(np.int64)


# The dicts of torchvision, transformers and torchmetrics


def from_dict(cls: type[Record], found: Any, box_format: str | None) -> Record:
    if isinstance(found, list | tuple):
        return _batch(cls, [from_dict(cls, each, box_format) for each in found])
    if not isinstance(found, Mapping):
        raise wrong_type("found", "a dict, or a list of them", found)
    fields = {key: value for key, value in found.items() if value is not None}
    boxes, masks, said = (fields.pop(key, None) for key in ("boxes", "masks", "box_format"))
    if masks is not None:
        masks = _binary(masks)
    if boxes is None and masks is None:
        keys = ", ".join(map(repr, found))
        raise InputError(f"has neither 'boxes' nor 'masks' among {keys}", argument="found")
    if boxes is None:
        boxes, box_format, said = masks, "mask", None
        masks = None
    elif type(boxes).__name__ == "BoundingBoxes":
        said = TORCHVISION_TAGS.get(boxes.format.name)
    if said and box_format not in (None, said):
        problem = f"says that its boxes are {said!r}; leave out "
        raise InputError(problem, Option("box_format"), argument="found")
    if "image_id" in fields:
        fields["image_ids"] = fields.pop("image_id")
    # As a mere column, labels would not keep the classes from suppressing each other.
    others = [key for key in fields if _LIKE_LABELS.fullmatch(str(key))]
    if others and "labels" not in fields:
        if len(others) > 1:
            problem = f"has both {others[0]!r} and {others[1]!r}; rename one of them to 'labels'"
            raise InputError(problem, argument="found")
        fields["labels"] = fields.pop(others[0])

    for key, value in fields.items():  # One value for the image, as a target's image_id is.
        is_one_id = key == "image_ids" and getattr(value, "shape", None) == (1,)
        if is_one_id or isinstance(value, str | int | float) or getattr(value, "ndim", 1) == 0:
            fields[key] = as_numpy(key, value).repeat(len(boxes))
    return _record(cls, fields, boxes=boxes, masks=masks, box_format=box_format or said or "xyxy")


def _binary(masks: Any) -> Masks:
    """torchvision's are (N, 1, H, W) probabilities, which its manual says to cut at 0.5."""
    if isinstance(masks, np.ndarray) or is_tensor(masks):
        masks = masks[:, 0] if masks.ndim == 4 and masks.shape[1] == 1 else masks
        is_float = masks.is_floating_point() if is_tensor(masks) else masks.dtype.kind == "f"
        if is_float and 0 not in masks.shape and not 0 <= masks.min() <= masks.max() <= 1:
            problem = "must be booleans or probabilities; for logits, pass masks > 0"
            raise InputError(problem, argument="masks")
        masks = masks > 0.5 if is_float else masks
    return as_masks("masks", masks)


def to_dict(record: Detections, device: Any) -> dict[str, Any]:
    fields = _as_arrays(record)
    if device is None and is_tensor(record.boxes):
        device = record.boxes.device
    if device is not None:
        torch = import_module("torch")
        for key, values in fields.items():
            if is_tensor(values):
                fields[key] = values.to(device)
            elif values.dtype.kind in "biuf":
                fields[key] = torch.tensor(np.ascontiguousarray(values), device=device)
    return fields | ({"box_format": record.box_format} if record.box_format in _ORIENTED else {})


# pandas and Polars


def from_frame(cls: type[Record], frame: Any, options: dict[str, Any]) -> Record:
    if converter_for(frame) != "from_frame":
        raise wrong_type("frame", "a pandas or Polars DataFrame", frame)
    if hasattr(frame, "reset_index"):  # A named index, such as the frame number, is data too.
        levels = [name for name in frame.index.names if name is not None and name not in frame]
        frame = frame.reset_index(levels) if levels else frame
    columns = {str(name): _values(frame[name]) for name in frame.columns}
    found = find_columns(list(columns), ColumnOptions(**options), columns.__getitem__)

    boxes = _shapes_in([columns[name] for name in found.box], found)
    check_rows_are_apart(found, ColumnValues.of(columns.__getitem__), boxes)
    columns = {name: values for name, values in columns.items() if name not in found.box}
    scores, labels = (name and columns.pop(name) for name in (found.score, found.label))
    scores = scores if scores is None else as_floats("scores", scores)
    fields: dict[str, Any] = {"scores": scores, "labels": labels}
    if len(found.image) == 1:
        fields["image_ids"] = columns.pop(found.image[0])
    elif found.image:
        parts = zip(*(columns[name].tolist() for name in found.image), strict=True)
        fields["image_ids"] = list(map(joined_id, parts))
    if "segmentation" in columns and all(isinstance(x, Mapping) for x in columns["segmentation"]):
        fields["masks"] = Masks.from_rle(columns.pop("segmentation"))
    if "keypoints" in columns:
        points = _stacked("keypoints", columns.pop("keypoints"))
        if points.ndim == 2 and points.shape[1] % 3 == 0:  # COCO's x, y and visibility in turn.
            points = points.reshape(len(points), points.shape[1] // 3, 3)
        fields["keypoints"] = points
    return _record(cls, columns, boxes=boxes, box_format=found.box_format, **fields)


def _values(column: Any) -> Array:
    """Nested cells stay whole, where Polars would spread them over a second axis."""
    if getattr(column.dtype, "is_nested", bool)():
        return np.fromiter(column.to_list(), object, len(column))
    return np.array(column.to_numpy())


def _shapes_in(columns: list[Array], found: ColumnMap) -> Any:
    if len(columns) > 1:
        rows = as_floats("boxes", np.column_stack(columns))
    elif not FORMATS[found.box_format].columns:
        return list(columns[0])
    elif found.keys and all(isinstance(cell, Mapping) for cell in columns[0]):
        rows = as_floats("boxes", [[cell.get(key) for key in found.keys] for cell in columns[0]])
    else:
        rows = _stacked("boxes", columns[0])
    if found.unrotated:
        rows[:, :4] = convert(rows[:, :4], found.unrotated, "cxcywh")
    return rows


def _stacked(name: str, cells: Array) -> Array:
    """From a column of lists. Arrow's nested lists come as arrays of arrays."""
    return as_floats(name, [list(cell) if isinstance(cell, np.ndarray) else cell for cell in cells])


def to_frame(record: Detections, library: str) -> Any:
    library = choose("library", library, {"pandas": "pandas", "polars": "polars"})
    fields, box_format = _fields(record, ("xyxy_inclusive", "yxyx"))
    boxes, sides = FORMATS[box_format].read("boxes", fields.pop("boxes")), {}
    headings = headings_for(box_format, list(map(str, record.columns))) or headings_for(box_format)
    assert headings is not None
    if box_format == "polygon":
        is_simple = len(boxes.is_hole) == len(boxes)
        rings = (boxes.rings(row)[0].tolist() for row in range(len(boxes)))
        sides[headings[0]] = list(rings if is_simple else boxes.to_shapely())
    else:
        sides.update(zip(headings, boxes.T, strict=True))

    label = "category_id" if "label" in record.columns else "label"
    names = {"image_ids": "image_id", "scores": "score", "labels": label, "masks": "segmentation"}
    if "masks" in fields:
        fields["masks"] = fields["masks"].to_rle()
    own = {**sides, **{names.get(key, key): values for key, values in fields.items()}}
    cells = {key: _cells(key, values) for key, values in _with_columns(own, record).items()}
    return import_module(library).DataFrame(cells)


def _cells(name: str, values: Any) -> Any:
    """Numbers stay an array. Anything else is a list, whose type the library infers."""
    if isinstance(values, list):
        return values
    array = as_numpy(name, values)
    return array if array.ndim == 1 and array.dtype != object else array.tolist()


# Shared


def _record(cls: type[Record], others: dict[str, Any], **fields: Any) -> Record:
    """Those of the `others` that name a field, such as a Truth's `iscrowd`, become that field."""
    named = {key: others.pop(key) for key in cls._row_fields if key in others.keys() - fields}
    return cls(**named | fields, columns=others)


def _batch(cls: type[Record], records: list[Record]) -> Record:
    """Images without ids are numbered by their place."""
    return cls.concat(
        each if each.image_ids is not None else each._with(image_ids=np.full(len(each), place))
        for place, each in enumerate(records)
    )


def _fields(record: Detections, as_xyxy: Container[str]) -> tuple[dict[str, Any], str]:
    """The fields that are present, and the format of the boxes. Masks and poses get a box."""
    fields, box_format = dict(record._present(record._row_fields)), record.box_format
    if box_format in _FIELD_OF_FORMAT:
        fields[_FIELD_OF_FORMAT[box_format]] = record.boxes
    if box_format in _FIELD_OF_FORMAT or box_format in as_xyxy:
        fields["boxes"], box_format = convert(record.boxes, box_format, "xyxy"), "xyxy"
    if "masks" in fields:
        fields["masks"] = as_masks("masks", fields["masks"])
    if "keypoints" in fields:
        fields["keypoints"] = getattr(fields["keypoints"], "keypoints", fields["keypoints"])
    return fields, box_format


def _as_arrays(record: Detections) -> dict[str, ArrayLike]:
    """Every field and column, with xyxy or oriented boxes and dense masks."""
    fields, box_format = _fields(record, ("yxyx", "xywh", "cxcywh", "xyxy_inclusive"))
    if box_format not in ("xyxy", *_ORIENTED):
        raise InputError(f"that library has no {box_format!r} shapes; convert them to 'xyxy' first")
    if "masks" in fields:
        fields["masks"] = fields["masks"].to_dense()
    return _with_columns(fields, record)


def _with_columns(fields: dict[str, Any], record: Detections) -> dict[str, Any]:
    """A column may repeat a subclass's field, as a Truth's `iscrowd` from a file does."""
    repeats = set(record._row_fields) - set(Detections._row_fields)
    columns = {key: values for key, values in record.columns.items() if key not in repeats}
    if taken := fields.keys() & columns.keys():
        raise InputError("has the name of a field; rename it", argument=f"columns[{taken.pop()!r}]")
    return fields | columns
