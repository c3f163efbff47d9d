"""Which columns hold the box, the score, the label and the image."""

import contextlib
import functools
import itertools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from boxcull._errors import InputError, Option
from boxcull._records.headings.image_columns import find_image_columns
from boxcull._records.headings.keys import NO_ROWS, ColumnValues, existing, key_of, words_of
from boxcull._records.headings.options import ColumnOptions, as_names, box_options, either, listed
from boxcull._shapes import FORMATS, as_format


class ColumnMap(NamedTuple):
    box: tuple[str, ...]  # One name alone is a column that holds whole shapes.
    box_format: str
    score: str | None = None
    label: str | None = None
    image: tuple[str, ...] = ()
    keys: tuple[str, ...] = ()  # Where that one column holds mappings, the key of each number.
    # Where a rotated box is an axis-aligned one and a turn about its centre, the former's format.
    unrotated: str | None = None
    doubtful: tuple[str, ...] = ()  # Columns that may be the ids of rows, or else of images.


class _Layout(NamedTuple):
    """A set of headings, the format that it settles or the doubt, and the formats it may hold."""

    parts: str
    box_format: str | None
    allowed: Sequence[str]
    doubt: str = ""
    unrotated: str | None = None


# Patterns for the keys of headings.
_SPELLINGS = {
    "x1": "x1 xmin minx left xtl xleft",
    "y1": "y1 ymin miny top ytl ytop",
    "z1": "z1 zmin minz",
    "x2": "x2 xmax maxx right xbr xright",
    "y2": "y2 ymax maxy bottom ybr ybottom",
    "z2": "z2 zmax maxz",
    **{f"c{a}": f"c{a} {a}c {a}center {a}centre center{a} centre{a}" for a in "xyz"},
    "w": "w width",
    "h": "h height",
    "l": "l length",
    "r": "r radius",
    "angle": "angle.* theta.* rot rotation rotation(?:deg|rad|angle).* yaw.* heading r",
    "start": "start begin onset starttime tstart",
    "end": "end stop offset endtime tend",
    "box": "bbox box boxes",
    "polygon": "polygon poly points outline contour wkt geometry",
    "mask": "segmentation",
    "pose": "keypoints",
}
_SPELLINGS |= {"width": _SPELLINGS["w"], "height": _SPELLINGS["h"], "length": _SPELLINGS["l"]}
_PREFIXES = "bbox", "box", "bb", ""
# Headings that make some other shape of a box: an angle, a third axis, or more corners.
_MORE_OF_A_SHAPE = re.compile(
    "(?:bbox|box|bb)?(?:angle.*|theta.*|rotation.*|yaw.*|heading|orient.*|[xy][3-9]|phi|rz"
    "|rotz|azimuth|dz|z[0-2]?|zmin|zmax|minz|maxz|cz|zc|zcent(?:er|re)|cent(?:er|re)z|q[wz]|rbox|obb)"
    "|z(?:start|end|top|bottom|from|to)|pred(?:z[0-2]|zmin|zmax)"
)
# The same as one word of a heading, unless another says that it is the camera's or the sun's.
_WORD_OF_A_SHAPE = re.compile(
    "angle|ang|theta|rot|rotate|rotation|orientation|yaw|tilt|skew|deg|degrees?|rad|radians?"
)
_WORD_OF_THE_VIEW = re.compile("camera|cam|gimbal|view|image|img|page|sun|exif|score")
_KEY = re.compile(r"""(\w+)["']?\s*[:=]""")

ROTATED = "rotated_deg", "rotated_rad", "cxcywhr"
_CORNERS = "xyxy", "xyxy_inclusive"
_IN_ROWS = [name for name, box_format in FORMATS.items() if box_format.columns]
_ANGLE = "the angle's unit and direction are unknown (the last is anticlockwise)"
_YAW = "x, y and z may not be the centre, nor the yaw in radians; if they are"
_OTHER_LAYOUTS = (
    _Layout("x0 y0 z0 x1 y1 z1", "xyzxyz", ["xyzxyz"]),
    _Layout("x0 y0 x1 y1 x2 y2 x3 y3", "quad", ["quad"]),
    _Layout("x y z l w h angle", None, ["rotated_3d"], _YAW),
    _Layout("x y z dx dy dz angle", None, ["rotated_3d"], _YAW),
    _Layout("cx cy cz l w h angle", None, ["rotated_3d"], "the yaw must be in radians; if it is"),
    _Layout("cx cy w h angle", None, ROTATED, _ANGLE),
    _Layout("x1 y1 x2 y2 angle", None, ROTATED, _ANGLE, "xyxy"),
    _Layout("x1 y1 w h angle", None, ROTATED, f"{_ANGLE}; if it turns about the centre", "xywh"),
    _Layout("x y w h angle", None, ROTATED, _ANGLE),
    _Layout("x0 y0 x1 y1", "xyxy", _CORNERS),
    _Layout("x y w h", None, ["xywh", "cxcywh"], "x and y may be the corner or the centre"),
    _Layout("x y r", "circle", ["circle"]),
    _Layout("box", None, ["xywh", "xyxy", *_IN_ROWS], "its numbers may be corners or sizes"),
    _Layout("polygon", "polygon", ["polygon"]),
    _Layout("mask", "mask", ["mask", "polygon"]),
    _Layout("pose", "pose", ["pose"]),
)

# For each other role: the usual keys, and those that count only without our own.
_OTHERS = {
    "score": ("score conf confidence scores", "prob probability confidencescore detectionscore"),
    "label": (
        "categoryid label class classid cls labelid labels classes",
        "classname labelname categoryname name category classidx classindex clsid clsname catid "
        "predclass predlabel predictedclass predictedlabel",
    ),
}


def find_columns(
    headings: Sequence[str],
    options: ColumnOptions,
    values: ColumnValues | Callable[[str], Any] = NO_ROWS,
    shape: ColumnMap | None = None,
) -> ColumnMap:
    """Raises where the headings leave a doubt that neither the rows nor `options` settle.

    `values` may be a function that gives a column, or a sample of its rows, as a NumPy array.
    A file format that fixes the columns of its `shape` passes those.
    """
    sample = values if isinstance(values, ColumnValues) else ColumnValues.of(values)
    given = options.image_column or []
    names = [str(given)] if given in headings else as_names(given)
    image = tuple(existing(headings, name) for name in names)
    score, label = (
        name and existing(headings, name) for name in (options.score_column, options.label_column)
    )
    found = shape or _box(headings, options, sample, spare=(score, label, *image))
    free = [name for name in headings if name not in (*found.box, score, label, *image)]
    score = _other("score", free, sample) if score is None else score or None
    label = _other("label", free, sample) if label is None else label or None
    doubtful: tuple[str, ...] = ()
    if options.image_column is None:
        free = [name for name in free if name not in (score, label)]
        image, doubtful = find_image_columns(free, label, sample)

    taken = [name for name in (*found.box, score, label, *image) if name]
    if twice := [name for name in taken if taken.count(name) > 1]:
        raise InputError(f"the column {twice[0]!r} is named twice; give each role its own")
    return found._replace(score=score, label=label, image=image, doubtful=doubtful)


def names_a_box(headings: Sequence[str], options: ColumnOptions) -> bool:
    """Whether a row of text could be the header."""
    if options.box_columns is not None:
        return set(map(key_of, as_names(options.box_columns))) <= set(map(key_of, headings))
    return bool(_matching_layouts(headings))


def headings_for(box_format: str, others: Sequence[str] = ()) -> tuple[str, ...] | None:
    """Headings that read back as that format beside the `others`, if there are any such."""
    plain = FORMATS[box_format].headings or tuple(_SPELLINGS[box_format].split()[:1])
    for box in plain, tuple(f"bbox_{name}" for name in plain):
        with contextlib.suppress(InputError):
            found = _box([*box, *others], ColumnOptions(), _ANY_NUMBERS)
            if found[:2] == (box, box_format) and not set(box) & set(others):
                return box
    return None


_ANY_NUMBERS = ColumnValues(lambda name: [1], lambda names: 2)


def _box(
    headings: Sequence[str], options: ColumnOptions, sample: ColumnValues, spare: Sequence[Any] = ()
) -> ColumnMap:
    """`spare` are the columns that the user has given other roles."""
    wanted = options.box_format
    if wanted is not None:
        as_format(wanted)
    if options.box_columns is not None:
        box = tuple(existing(headings, name) for name in as_names(options.box_columns))
        return _by_keys(box, options, sample) or _named_box(box, wanted)

    matches = _matching_layouts(headings)
    if not matches:
        problem = f"no columns hold a box among {listed(headings)}; call them x1, y1, x2, y2, "
        raise InputError(problem, "or pass ", *box_options("a,b,c,d", "xyxy"))
    for box, layout in matches:
        if found := _by_keys(box, options, sample):
            return found
        if wanted is None and layout.parts.endswith("angle") and _is_unused(box[-1], sample):
            continue
        if wanted is None and layout.box_format == "rotated_3d" and _in_degrees(box[-1], sample):
            continue
        if wanted is None and layout.box_format is None:
            choices = (Option("box_format", name) for name in dict.fromkeys(layout.allowed[:3]))
            raise InputError(f"with {listed(box)}, {layout.doubt}; pass ", *either(*choices))
        if wanted is None or wanted in layout.allowed:
            found = ColumnMap(box, wanted or str(layout.box_format), unrotated=layout.unrotated)
            _check_whole(found, [name for name in headings if name not in spare], sample)
            return found
        if layout.box_format and len(box) == 4 and wanted in ("xywh", "cxcywh"):
            break  # Later headings would be the image's size.
    box = matches[0][0]
    problem = f"{listed(box)} do not name a box in {wanted!r}; if that is what they hold, pass "
    raise InputError(problem, Option("box_columns", ",".join(box)), " too")


def _named_box(box: tuple[str, ...], box_format: str | None) -> ColumnMap:
    if box_format is None:
        example = Option("box_format", "xyxy")
        raise InputError("say what the box's columns mean too, as in ", example)
    count = FORMATS[box_format].columns or max(6, len(box) // 2 * 2)
    if len(box) not in (1, count):
        raise InputError(f"{box_format!r} takes {count} columns, not {len(box)}")
    return ColumnMap(box, box_format)


def _by_keys(
    box: tuple[str, ...], options: ColumnOptions, sample: ColumnValues
) -> ColumnMap | None:
    """For one column of mappings, or of their text. Its keys are read as headings are."""
    if len(box) > 1 or key_of(box[0]) == _SPELLINGS["mask"]:
        return None
    first = next(filter(None, map(_keys_in, sample.head(box[0])[:50])), [])
    if len(set(first)) < max(len(first), 2):  # Keys that repeat are those of a polygon's points.
        return None
    inner = _box(first, ColumnOptions(options.box_format), _ANY_NUMBERS)
    return inner._replace(box=box, keys=inner.box)


def _keys_in(cell: Any) -> list[str]:
    if isinstance(cell, Mapping):
        return list(cell)
    return _KEY.findall(cell) if isinstance(cell, str) else []


def _check_whole(found: ColumnMap, headings: Sequence[str], sample: ColumnValues) -> None:
    """Refuses to make a plain box of part of a shape."""
    keys = set(map(key_of, found.box))
    is_marked = len(keys) > 1 and all(map(_is_marked, found.box))
    for before, name in itertools.pairwise(["", *headings]):
        if name in found.box:
            continue
        if key_of(name) in keys:
            twin = next(side for side in found.box if key_of(side) == key_of(name))
            raise InputError(f"both {twin!r} and {name!r} name one side; rename one")
        is_xywha = before == found.box[-1] and (key_of(before), key_of(name)) == ("h", "a")
        is_more = is_xywha or is_more_of_a_shape(name, found)
        if is_more and (_is_marked(name) or not is_marked) and not _is_unused(name, sample):
            raise InputError(
                f"{name!r} looks like part of the shape, which {listed(found.box)} would leave "
                "out; name all its columns with ",
                *box_options(),
                ", or if it is no part of it, pass ",
                *box_options(",".join(found.box), found.box_format),
            )


def is_more_of_a_shape(name: str, found: ColumnMap) -> bool:
    key, words = key_of(name), words_of(name)
    if key == "x2":
        return "x0" in map(key_of, found.box)
    is_own = not any(map(_WORD_OF_THE_VIEW.fullmatch, words))
    has_word = is_own and any(map(_WORD_OF_A_SHAPE.fullmatch, words))
    return has_word or bool(_MORE_OF_A_SHAPE.fullmatch(key))


def _is_unused(name: str, sample: ColumnValues) -> bool:
    """Whether a column holds only zeros, only MOT's -1, or no numbers at all."""
    texts = [str(value).strip() for value in sample.head(name)]
    if not any(re.match(r"[-+.,]*\d", text) for text in texts):
        return any(text not in ("", "None", "nan") for text in texts) or _is_constant(name, sample)
    is_filler = all(re.fullmatch(r"[^1-9]*|-1([.,]0*)?", text) for text in texts)
    return is_filler and _is_constant(name, sample)


def _in_degrees(name: str, sample: ColumnValues) -> bool:
    """Whether some angle is 7 or more, which is past a full turn in radians."""
    return any(re.match(r"\s*-?([7-9]|[1-9]\d+)([.,]\d*)?$", str(v)) for v in sample.head(name))


def _is_constant(name: str, sample: ColumnValues) -> bool:
    return sample.count_distinct([name]) <= 1


@functools.cache
def _layouts() -> list[_Layout]:
    """Each format's own headings and the other usual ones, the most telling first."""
    by_headings: dict[tuple[str, ...], list[str]] = {}
    for name, box_format in FORMATS.items():
        if box_format.headings:
            by_headings.setdefault(box_format.headings, []).append(name)
    own = [_Layout(" ".join(parts), names[0], names) for parts, names in by_headings.items()]

    def rank(layout: _Layout) -> tuple[Any, ...]:
        # Beside corners, a width and a height may be the image's.
        count = layout.parts.count(" ") + 1 if layout.parts != "box" else 3.5
        has_corners = "xyxy" in (layout.box_format, layout.unrotated)
        return -count, layout.box_format is None, not has_corners, "x1" in layout.parts

    return sorted([*own, *_OTHER_LAYOUTS], key=rank)


def _matching_layouts(headings: Sequence[str]) -> list[tuple[tuple[str, ...], _Layout]]:
    by_key = {key_of(name): name for name in reversed(headings)}
    keys = "\n".join(by_key)

    @functools.cache
    def column_of(part: str) -> str | None:
        """`bbox_width` comes before `width`."""
        patterns = itertools.product(_PREFIXES, _SPELLINGS.get(part, key_of(part)).split())
        matches = (re.search(f"(?m)^{prefix}{word}$", keys) for prefix, word in patterns)
        return next((by_key[match[0]] for match in matches if match), None)

    found: list[tuple[Any, _Layout]] = [
        (tuple(map(column_of, layout.parts.split())), layout) for layout in _layouts()
    ]
    # An `r` beside corners is a colour or a radius.
    found = [(b, it) for b, it in found if None not in b and not (it.unrotated and len(b[-1]) == 1)]
    # Where a whole set of headings says "bbox", a stray `cx` or `xmax` is some other column.
    marked = [set(box) for box, _ in found if len(box) > 1 and all(map(_is_marked, box))]
    return [match for match in found if not marked or set(match[0]) in marked]


def _is_marked(name: str) -> bool:
    return key_of(name).startswith(_PREFIXES[:-1])


def _other(role: str, headings: Sequence[str], sample: ColumnValues) -> str | None:
    usual, looser = (keys.split() for keys in _OTHERS[role])
    keys = usual if role in map(key_of, headings) else usual + looser
    found = [name for key, name in itertools.product(keys, headings) if key_of(name) == key]
    for other in found[1:]:
        # Labels need only group the rows alike.
        differ = sample.splits(other, found[:1]) or sample.splits(found[0], [other])
        if differ or (role == "score" and list(sample.head(other)) != list(sample.head(found[0]))):
            raise InputError(
                f"both {found[0]!r} and {other!r} could be the {role}, and they differ; pass ",
                *either(*(Option(f"{role}_column", name) for name in (found[0], other))),
            )
    return found[0] if found else None
