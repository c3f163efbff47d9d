"""The record that keeps boxes and their data together."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar, Self

import numpy as np

from boxcull._errors import InputError, Option
from boxcull._inputs.arrays import (
    Array,
    ArrayLike,
    as_floats,
    as_numpy,
    check_one_per_box,
    first_tensor,
    is_tensor,
    take,
    to_device_of,
)
from boxcull._inputs.foreign import converter_for, wrong_type
from boxcull._inputs.ids import as_group_ids, as_id_array
from boxcull._inputs.options import choose
from boxcull._ops.conversion import convert
from boxcull._ops.grouping import in_groups
from boxcull._ops.suppression import nms, soft_nms
from boxcull._records.filtering import passing_rows
from boxcull._records.joining import SHAPE_FIELDS, join, records_with_rows
from boxcull._records.letterbox import RESIZES, undo_resize
from boxcull._shapes import FORMATS, as_format
from boxcull._shapes.base import positions
from boxcull._shapes.masks import Masks

_FIELD_OF = {"bbox": "boxes", "segm": "masks", "keypoints": "keypoints"}
# The formats of `boxes` that are not boxes.
IOU_TYPE_OF = {"mask": "segm", "polygon": "segm", "pose": "keypoints"}


@dataclasses.dataclass(frozen=True, eq=False, init=False)
class Detections:
    """Boxes with their scores, labels, image ids, masks, keypoints and other data, row for row.

    Arrays and tensors are held as they are, not copied; anything else becomes a NumPy array. Sizes
    are checked here, and values by the calls that use them.

    Parameters
    ----------
    boxes : array or tensor of N shapes
    scores : N numbers, optional
    labels, image_ids : N integers or strings, optional
    box_format : str
        As in `iou`.
    columns : mapping from names to arrays of N rows, optional
        Carried along by indexing, `fuse`, `merge` and `merge_tiles`.
    masks : Masks, (N, H, W) booleans or a list of COCO RLE dicts, optional
        Held as a `Masks`.
    keypoints : (N, K, 2 or 3) array or tensor, or Poses, optional
        Masks and keypoints follow their rows, and move whenever the boxes move.

    Examples
    --------
    >>> found = Detections([[0, 0, 4, 4], [1, 1, 5, 5]], [0.2, 0.9], columns={"track": [7, 8]})
    >>> len(found), found[found.scores > 0.5].columns
    (2, {'track': array([8])})
    """

    boxes: ArrayLike
    scores: ArrayLike | None
    labels: ArrayLike | None
    image_ids: ArrayLike | None
    box_format: str
    columns: Mapping[str, ArrayLike]
    masks: Masks | None
    keypoints: Any

    # The fields with an entry for each row. A subclass adds its own.
    _row_fields: ClassVar[tuple[str, ...]] = (
        "boxes",
        "scores",
        "labels",
        "image_ids",
        *SHAPE_FIELDS,
    )

    def __init__(
        self,
        boxes: ArrayLike,
        scores: ArrayLike | None = None,
        labels: ArrayLike | None = None,
        image_ids: ArrayLike | None = None,
        *,
        box_format: str = "xyxy",
        columns: Mapping[str, ArrayLike] | None = None,
        masks: Any = None,
        keypoints: Any = None,
    ) -> None:
        boxes = as_format(box_format).hold("boxes", boxes)
        fields = {
            "scores": _held("scores", scores, as_floats),
            "labels": _held("labels", labels, as_id_array),
            "image_ids": _held("image_ids", image_ids, as_id_array),
        }
        count = len(boxes)
        for name, values in fields.items():
            if values is not None and values.shape != (count,):
                check_one_per_box(name, values, count)
        if columns is not None and not isinstance(columns, Mapping):
            raise TypeError(f"columns must map names to arrays, not be a {type(columns).__name__}")
        self.__dict__.update(
            fields,
            boxes=boxes,
            box_format=box_format,
            columns={key: _column(key, values, count) for key, values in (columns or {}).items()},
            masks=None if masks is None else _shapes("masks", masks, count),
            keypoints=None if keypoints is None else _shapes("keypoints", keypoints, count),
        )

    def __len__(self) -> int:
        return len(self.boxes)

    def __getitem__(self, index: Any) -> Self:
        """The rows that indices, a boolean mask or a slice select. An integer selects one row."""
        rows = positions(index, len(self))
        return self._with(
            **{name: take(values, rows) for name, values in self._present(self._row_fields)},
            columns={key: take(values, rows) for key, values in self.columns.items()},
        )

    def replace(self, **fields: Any) -> Self:
        """A record with those fields changed, and the others shared.

        Examples
        --------
        >>> Detections([[0, 0, 4, 4]], [0.9]).replace(labels=["cat"]).labels.tolist()
        ['cat']
        """
        return dataclasses.replace(self, **fields)

    # Suppressing and selecting

    def nms(
        self,
        iou_threshold: float = 0.5,
        *,
        iou_type: str | None = None,
        class_agnostic: bool = False,
        **options: Any,
    ) -> Self:
        """The rows that `boxcull.nms` keeps within each label and image, in its order.

        Parameters
        ----------
        iou_threshold : float from 0 to 1
        iou_type : {"bbox", "segm", "keypoints"}, optional
            Whether to compare the boxes, the masks or, by OKS, the keypoints. By default, `boxes`.
        class_agnostic : bool
            Let rows of different labels suppress each other.
        **options
            `metric`, `score_threshold` and `max_detections`, as in `boxcull.nms`.

        Examples
        --------
        >>> Detections([[0, 0, 10, 10], [1, 0, 11, 10]], [0.8, 0.9]).nms(0.5).scores
        array([0.9])
        """
        arguments = self._for_suppression(iou_type, class_agnostic)
        return self[nms(iou_threshold=iou_threshold, **arguments, **options)]

    def soft_nms(
        self, *, iou_type: str | None = None, class_agnostic: bool = False, **options: Any
    ) -> Self:
        """The rows that `boxcull.soft_nms` keeps, in its order and with their decayed scores.

        Parameters
        ----------
        iou_type, class_agnostic
            As in `nms`.
        **options
            `decay`, `sigma`, `iou_threshold`, `metric`, `score_threshold` and `max_detections`.

        Examples
        --------
        >>> Detections([[0, 0, 10, 10], [0, 0, 10, 5]], [0.9, 0.8]).soft_nms(decay="linear").scores
        array([0.9, 0.4])
        """
        keep, scores = soft_nms(**self._for_suppression(iou_type, class_agnostic), **options)
        return self[keep]._with(scores=scores)

    def filter(
        self,
        *,
        classes: Iterable[Any] | None = None,
        score_threshold: float | Mapping[Any, float] | None = None,
    ) -> Self:
        """The rows of those labels that score strictly more than the threshold, in their order.

        Parameters
        ----------
        classes : labels, optional
        score_threshold : float, or a mapping from label to float, optional
            A label that the mapping lacks has no threshold.

        Examples
        --------
        >>> found = Detections([[0, 0, 4, 4]] * 3, [0.3, 0.3, 0.9], ["cat", "dog", "owl"])
        >>> found.filter(classes=["cat", "dog"], score_threshold={"cat": 0.5}).labels.tolist()
        ['dog']
        """
        return self[passing_rows(self, classes, score_threshold)]

    def shapes(self, iou_type: str | None = None) -> tuple[Any, str]:
        """The shapes that an `iou_type` compares, and their box format.

        Examples
        --------
        >>> Detections(np.ones((1, 2, 3), bool), box_format="mask").shapes("bbox")
        (array([[0., 0., 3., 2.]]), 'xyxy')
        """
        if iou_type is None or iou_type == IOU_TYPE_OF.get(self.box_format, "bbox"):
            return self.boxes, self.box_format
        field = choose("iou_type", iou_type, _FIELD_OF)
        if field == "boxes":
            return convert(self.boxes, self.box_format, "xyxy"), "xyxy"
        return self._needed(field, Option("iou_type", iou_type)), SHAPE_FIELDS[field]

    # Splitting and joining

    def by_image(self) -> dict[Any, Self]:
        """Each image's rows in their order, by rising image id. With no ids, the key is None.

        An image without rows has no entry.

        Examples
        --------
        >>> found = Detections([[0, 0, 4, 4]] * 3, image_ids=["b", "a", "b"])
        >>> {image: len(some) for image, some in found.by_image().items()}
        {'a': 1, 'b': 2}
        """
        return {image: self[rows] for image, rows in self._rows_by_image().items()}

    @classmethod
    def concat(cls, records: Iterable[Self]) -> Self:
        """One record with the rows of all, in the first one's box format.

        Each field must be in all the records that have rows, or in none. A column that a record
        lacks is filled with None.

        Examples
        --------
        >>> Detections.concat([Detections([[0, 0, 4, 4]], [0.9])] * 2).scores
        array([0.9, 0.9])
        """
        present = records_with_rows(as_records("records", records) or {"": cls([])})
        first = next(iter(present.values()))
        for name, record in present.items():
            if type(record) is not type(first):
                kinds = f"{type(record).__name__}, but the first is a {type(first).__name__}"
                raise TypeError(f"{name} is a {kinds}; join records of one kind")
        joined: Self = join(present, first, first.box_format)
        return joined

    # Moving

    def to_image(self, input_hw: ArrayLike, image_hw: ArrayLike, resize: str = "center") -> Self:
        """Map boxes, masks and keypoints from a network's input back to the image.

        Axis-aligned boxes, masks and keypoints are clipped to the image.

        Parameters
        ----------
        input_hw, image_hw : (height, width)
            Or one for each image: a list, which image ids index, or a mapping from image id.
        resize : {"center", "top_left", "stretch"}
            Where the image was put in its letterbox, or that it was stretched to fill the input.

        Examples
        --------
        >>> Detections([[270, 295, 370, 345]]).to_image((640, 640), (720, 1280)).boxes
        array([[540., 310., 740., 410.]])
        """
        return undo_resize(self, choose("resize", resize, RESIZES), input_hw, image_hw)

    def _moved(
        self, scale: tuple[float, float], shift: tuple[float, float], image_hw: Any = None
    ) -> Self:
        """Each point (x, y) goes to `point * scale + shift`, and is clipped to `image_hw`."""
        formats, moved = {"boxes": self.box_format, **SHAPE_FIELDS}, {}
        for name, given in self._present(formats):
            box_format = FORMATS[formats[name]]
            rows = box_format.transformed(
                name, box_format.read(name, given), scale, shift, image_hw
            )
            # Dense masks come back as `Masks`, which live on the host.
            moved[name] = to_device_of(
                first_tensor(given) if type(rows) is np.ndarray else None, rows
            )
        return self._with(**moved)

    # Other libraries' results. `converters` imports this module, so it is imported late.

    @classmethod
    def from_supervision(cls, detections: Any) -> Self:
        """From `supervision.Detections`. Oriented boxes become quads.

        `tracker_id` and the entries of `data` and `metadata` become columns.

        Examples
        --------
        >>> theirs = Detections([[0, 0, 4, 4]], [0.9], [7]).to_supervision()
        >>> Detections.from_supervision(theirs).labels
        array([7])
        """
        from boxcull._records import converters

        return converters.from_supervision(cls, detections)

    def to_supervision(self) -> Any:
        """One image's rows as `supervision.Detections`.

        Keypoints, columns and the corners of oriented boxes go in `data`. Labels that are text
        become its "class_name", and their class id is a checksum of the name, the same in every
        image.

        Examples
        --------
        >>> Detections([[0, 0, 4, 4]], [0.9], ["cat"]).to_supervision()["class_name"].tolist()
        ['cat']
        """
        from boxcull._records import converters

        return converters.to_supervision(self)

    @classmethod
    def from_ultralytics(cls, results: Any) -> Self:
        """From an Ultralytics `Results`, or a list of them, whose places become image ids.

        Masks are scaled to the image, and oriented boxes are "rotated_rad". "class_name" and any
        "tracker_id" are columns.

        Examples
        --------
        >>> found = Detections.from_ultralytics(model.predict(image))  # doctest: +SKIP
        """
        from boxcull._records import converters

        return converters.from_ultralytics(cls, results)

    @classmethod
    def from_dict(cls, found: Any, *, box_format: str | None = None) -> Self:
        """From a dict of torchvision, transformers or torchmetrics, or a list of one per image.

        Its keys are "boxes", "scores", "labels", "masks" and "keypoints"; others become columns.
        Labels may also be under a key such as "classes". Masks of probabilities are cut at 0.5.
        Boxes are xyxy, unless they or `box_format` say otherwise. In a list, an image without an
        "image_id" is numbered by its place.

        Examples
        --------
        >>> Detections.from_dict([{"boxes": [[0, 0, 4, 4]], "scores": [0.9]}] * 2).image_ids
        array([0, 1])
        """
        from boxcull._records import converters

        return converters.from_dict(cls, found, box_format)

    def to_dict(self, *, device: Any = None) -> dict[str, Any]:
        """The fields that are present, and the columns, with xyxy boxes and dense masks.

        Oriented boxes stay as they are, beside a "box_format". The numbers are tensors if the boxes
        are, or if a torch `device` is given. torchmetrics wants one dict for each of `by_image()`.

        Examples
        --------
        >>> Detections([[1, 1, 4, 4]], [0.9], box_format="xywh").to_dict()
        {'boxes': array([[1., 1., 5., 5.]]), 'scores': array([0.9])}
        """
        from boxcull._records import converters

        return converters.to_dict(self, device)

    @classmethod
    def from_frame(cls, frame: Any, **options: Any) -> Self:
        """From a pandas or Polars frame, whose headings are read as a file's are.

        The options are `read`'s `box_format`, `box_columns`, `score_column`, `label_column` and
        `image_column`. A named index counts as a column. RLE in "segmentation" becomes the masks,
        and "keypoints" the keypoints.

        Examples
        --------
        >>> Detections.from_frame(Detections([[0, 0, 4, 4]], [0.9]).to_frame()).scores
        array([0.9])
        """
        from boxcull._records import converters

        return converters.from_frame(cls, frame, options)

    def to_frame(self, library: str = "pandas") -> Any:
        """A "pandas" or "polars" frame that `from_frame` reads back.

        Examples
        --------
        >>> Detections([[0, 0, 4, 4]], [0.9], ["cat"]).to_frame()
            x1   y1   x2   y2  score label
        0  0.0  0.0  4.0  4.0    0.9   cat
        """
        from boxcull._records import converters

        return converters.to_frame(self, library)

    # Parts of the methods above

    def _with(self, **fields: Any) -> Self:
        """As `replace`, for fields that need no check."""
        record = object.__new__(type(self))
        object.__setattr__(record, "__dict__", self.__dict__ | fields)
        return record

    def _present(self, names: Iterable[str]) -> list[tuple[str, Any]]:
        return [(name, values) for name in names if (values := getattr(self, name)) is not None]

    def _needed(self, field: str, by: str | Option) -> Any:
        """An empty record has every field."""
        values = getattr(self, field)
        if values is None and len(self):
            raise InputError(by, f" needs {field}, but these detections have none")
        return [] if values is None else values

    def _for_suppression(self, iou_type: str | None, class_agnostic: bool) -> dict[str, Any]:
        shapes, box_format = self.shapes(iou_type)
        return {
            "boxes": shapes,
            "scores": self._needed("scores", "suppression"),
            "labels": None if class_agnostic else self.labels,
            "image_ids": self.image_ids,
            "box_format": box_format,
        }

    def _rows_by_image(self) -> dict[Any, Array]:
        if self.image_ids is None or not len(self):
            return {None: np.arange(len(self))} if len(self) else {}
        ids = as_numpy("image_ids", self.image_ids)
        order, stops = in_groups(len(self), [~as_group_ids("image_ids", ids, len(self))])
        return dict(zip(ids[order[stops - 1]].tolist(), np.split(order, stops[:-1]), strict=True))


def as_records(name: str, records: Iterable[Any]) -> dict[str, Any]:
    """The records, each under the name that errors call it by."""
    if converter_for(records):
        raise wrong_type(name, "a list of Detections", records)
    if isinstance(records, Detections) or not isinstance(records, Iterable):
        raise TypeError(f"{name} must be a list of Detections; put a single one in a list")
    named = {f"{name}[{place}]": record for place, record in enumerate(records)}
    for name, record in named.items():
        if not isinstance(record, Detections):
            raise wrong_type(name, "a Detections", record)
    return named


def _held(name: str, value: ArrayLike, read: Callable[[str, ArrayLike], ArrayLike]) -> ArrayLike:
    is_ready = value is None or type(value) is np.ndarray or is_tensor(value)
    return value if is_ready else read(name, value)


def _shapes(field: str, value: Any, count: int) -> Any:
    box_format = FORMATS[SHAPE_FIELDS[field]]
    shapes = (box_format.read if field == "masks" else box_format.hold)(field, value)
    if len(shapes) != count:
        problem = f"has {len(shapes)} entries for {count} boxes; give one per box"
        raise InputError(problem, argument=field)
    return shapes


def _column(key: str, values: ArrayLike, count: int) -> ArrayLike:
    name = f"columns[{key!r}]"
    try:
        values = _held(name, values, as_id_array)
    except ValueError:
        if not isinstance(values, list | tuple):
            raise
        values = np.fromiter(values, object)  # Rows of different lengths, such as polygons.
    if np.shape(values)[:1] != (count,):
        raise InputError(f"must have {count} rows, not shape {np.shape(values)}", argument=name)
    return values
