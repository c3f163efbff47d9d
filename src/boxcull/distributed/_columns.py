"""Which columns of a frame mean what, and their values as the kernels take them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from boxcull._cpu.shapes.protocol import Shapes
from boxcull._errors import InputError
from boxcull._inputs.arrays import Array
from boxcull._inputs.ids import as_group_ids, nfc
from boxcull._inputs.options import choose
from boxcull._inputs.scores import as_scores, lowest_passing, precision_of
from boxcull._ops.settings import Settings
from boxcull._shapes import FORMATS
from boxcull.distributed._frames import ROW, Part

_FORMATS = {name: code for name, code in FORMATS.items() if code.is_axis_aligned}
_CORNERS = "x1", "y1", "x2", "y2"


@dataclass(frozen=True)
class Columns:
    box: tuple[str, ...]
    score: str
    label: str | None
    image: str | None
    settings: Settings

    @property
    def threshold(self) -> float:
        return self.settings.rule.threshold

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys([*self.box, self.score, *self._grouping, ROW]))

    @property
    def _grouping(self) -> list[str]:
        return [name for name in (self.image, self.label) if name is not None]

    def boxes(self, part: Part) -> Array:
        # Column by column, since pandas turns a table of nullable numbers into objects.
        sides = np.column_stack([part[name].to_numpy() for name in self.box])
        boxes: Array = self.settings.box_format.read("boxes", sides)
        return boxes

    def shapes(self, part: Part) -> Shapes:
        box_format, metric = self.settings.box_format, self.settings.metric
        return box_format.to_shapes(self.boxes(part), metric, self.threshold)

    def scores(self, part: Part) -> Array:
        return as_scores(part[self.score].to_numpy(), len(part))

    def above_score_threshold(self, part: Part) -> Part:
        scores = self.scores(part)
        precision = precision_of(part[self.score].to_numpy(), scores)
        return part[scores >= lowest_passing(self.settings.score_threshold, precision)]

    def labels(self, part: Part) -> Array | None:
        return None if self.label is None else ranks("labels", part[self.label])

    def image_ids(self, part: Part) -> Array | None:
        return None if self.image is None else ranks("image_ids", part[self.image])

    def groups(self, part: Part) -> Array:
        """A hash of the image and label, alike in every partition whatever types they have there.

        It only keeps a group together: two that collide are still told apart by their ids.
        """
        hashes = np.zeros(len(part), np.uint64)
        for name in self._grouping:
            codes, distinct = pd.factorize(part[name])
            ids = distinct.to_numpy().tolist()
            words = [str(nfc(x) if isinstance(x, str | bytes) else int(x)) for x in ids]
            hashes = pd.util.hash_array(hashes ^ pd.util.hash_array(np.array(words, object))[codes])
        return hashes


def find_columns(
    present: Sequence[str],
    settings: Settings,
    box: Sequence[str] | None,
    score: str,
    label: str | None,
    image: str | None,
) -> Columns:
    box_format = settings.box_format.name
    choose("box_format", box_format, _FORMATS)
    if box is None and not box_format.startswith("xyxy"):
        raise ValueError(f"say which four columns hold a box in {box_format!r}, with box_columns")
    sides = _CORNERS if box is None else tuple(box)
    if isinstance(box, str) or len(sides) != 4:
        raise ValueError(f"box_columns must be a list of four names, not {box!r}")
    if label is None and "label" in present:
        label = "label"
    if image is None and "image_id" in present:
        image = "image_id"

    wanted = [("box_columns", name) for name in sides] + [("score_column", score)]
    wanted += [("label_column", label)] if label else []
    wanted += [("image_column", image)] if image else []
    for argument, name in wanted:
        if name not in present:
            listed = ", ".join(map(repr, present))
            raise ValueError(f"frame has no column {name!r} among {listed}; pass {argument}")
    return Columns(sides, score, label or None, image or None, settings)


def ranks(name: str, ids: pd.Series) -> Array:
    """Integers that are equal and ordered as `ids` are. Python sees only the distinct ones."""
    if ids.hasnans:
        row = int(ids.isna().argmax())
        raise InputError("is missing; drop such rows first", argument=name, row=row)
    try:
        codes, distinct = pd.factorize(ids)
        return np.take(as_group_ids(name, distinct.to_numpy(), len(distinct)), np.asarray(codes))
    except (TypeError, ValueError):
        pass  # The whole column gives an error with the right row.
    return as_group_ids(name, ids.to_numpy(object), len(ids))
