"""Which columns hold the box, the score, the label and the image, going by their names."""

import contextlib
import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

import polars as pl

from boxcull._inputs.options import choose
from boxcull._io.options import ReadOptions, as_names
from boxcull._shapes import FORMATS


class Roles(NamedTuple):
    box: tuple[str, ...]  # One name alone is a column of lists.
    box_format: str
    score: str | None = None
    label: str | None = None
    image: str | None = None


# Patterns for headings, which are compared in lower case and without punctuation.
_SPELLINGS = {
    "x1": "x1 xmin minx left xtl xleft",
    "y1": "y1 ymin miny top ytl ytop",
    "z1": "z1 zmin minz",
    "x2": "x2 xmax maxx right xbr xright",
    "y2": "y2 ymax maxy bottom ybr ybottom",
    "z2": "z2 zmax maxz",
    "cx": "cx xc xcenter xcentre centerx centrex",
    "cy": "cy yc ycenter ycentre centery centrey",
    "w": "w width",
    "h": "h height",
    "angle": "angle.* theta.* rot rotation rotationdeg.* rotationrad.* r",
    "start": "start begin onset starttime tstart",
    "end": "end stop offset endtime tend",
    "box": "bbox box boxes",
}
_PREFIXES = "bbox", "box", "bb", ""

# The headings that we write for each format. They are read back without an option.
HEADINGS = {
    "quad": "x1 y1 x2 y2 x3 y3 x4 y4",
    "xyzxyz": "x1 y1 z1 x2 y2 z2",
    "xyxy": "x1 y1 x2 y2",
    "rotated_deg": "cx cy w h angle_deg_cw",
    "rotated_rad": "cx cy w h angle_rad_cw",
    "cxcywhr": "cx cy w h angle_deg_ccw",
    "cxcywh": "cx cy w h",
    "xywh": "x1 y1 w h",
    "interval": "start end",
}
_ROTATED = ["rotated_deg", "rotated_rad", "cxcywhr"]
_CORNERS = ["xyxy", "xyxy_inclusive"]

# Each set of headings, most telling first; the format that it means, if it settles that; and the
# formats that a user may say it holds.
_LAYOUTS: list[tuple[str, str | None, list[str]]] = [
    (HEADINGS["quad"], "quad", ["quad"]),
    (HEADINGS["xyzxyz"], "xyzxyz", ["xyzxyz"]),
    (HEADINGS["xyxy"], "xyxy", _CORNERS),
    ("x0 y0 x1 y1", "xyxy", _CORNERS),
    *((HEADINGS[name], name, [name]) for name in _ROTATED),
    ("cx cy w h angle", None, _ROTATED),
    ("x y w h angle", None, _ROTATED),
    ("x1 y1 w h angle", None, []),
    (HEADINGS["cxcywh"], "cxcywh", ["cxcywh"]),
    (HEADINGS["xywh"], "xywh", ["xywh"]),
    ("x y w h", None, ["xywh", "cxcywh"]),
    ("box", None, list(FORMATS)),
    (HEADINGS["interval"], "interval", ["interval"]),
]
_DOUBTS = {
    4: "x and y may be the corner or the centre; pass box_format='xywh' or box_format='cxcywh'",
    5: "the angle's unit and direction are unknown; pass box_format='rotated_deg' or "
    "box_format='rotated_rad' if it is clockwise, or box_format='cxcywhr' if not; "
    "the format of an axis-aligned box ignores the angle",
    1: "its numbers may be corners or sizes; pass box_format='xywh', box_format='xyxy' or another",
}

# For each other role: the usual spellings, and those that count only without our own.
_OTHERS = {
    "score": ("score conf confidence scores", "prob probability confidencescore detectionscore"),
    "label": (
        "categoryid label class classid cls labelid labels classes",
        "classname labelname categoryname name category",
    ),
    "image": (
        "imageid image imgid img imageids",
        "imagename imgname filename file imagepath imgpath filepath path imagefile imagefilename "
        "frame frameid frameidx frameindex framenumber photo picture slide slideid",
    ),
}


def find_roles(cells: pl.DataFrame, reading: ReadOptions) -> Roles:
    """Raises where the names leave a doubt that neither the rows nor `reading` settle."""
    box, box_format = _box(cells.columns, reading)
    named = reading.score_column, reading.label_column, reading.image_column
    free = [name for name in cells.columns if name not in (*box, *named)]
    others = (
        _other(cells, role, free) if given is None else given and _existing(cells.columns, given)
        for role, given in zip(_OTHERS, named, strict=True)
    )
    roles = Roles(box, box_format, *(name or None for name in others))
    taken = [name for name in (*box, roles.score, roles.label, roles.image) if name]
    if twice := [name for name in taken if taken.count(name) > 1]:
        raise ValueError(f"the column {twice[0]!r} is named twice; give each role its own")
    return roles


def names_a_box(names: Sequence[str], reading: ReadOptions) -> bool:
    """Whether a row of text could be the header."""
    if reading.box_columns is not None:
        return set(map(key_of, as_names(reading.box_columns))) <= set(map(key_of, names))
    keys = _by_key(names)
    return any(_spelt(keys, parts) for parts, _, _ in _LAYOUTS)


def headings_beside(others: Sequence[str], box_format: str) -> tuple[str, ...]:
    """Headings for a box that will read back as that box, whatever the `others` are called."""
    plain = tuple(HEADINGS[box_format].split())
    with contextlib.suppress(ValueError):
        if _box([*plain, *others], ReadOptions()) == (plain, box_format):
            return plain
    return tuple(f"bbox_{name}" for name in plain)


def _box(names: Sequence[str], reading: ReadOptions) -> tuple[tuple[str, ...], str]:
    wanted = reading.box_format
    if wanted is not None and not choose("box_format", wanted, FORMATS).columns:
        raise ValueError("a file cannot hold masks")
    if reading.box_columns is not None:
        box = tuple(_existing(names, name) for name in as_names(reading.box_columns))
        if wanted is None:
            raise ValueError("say what the box's columns mean too, as in box_format='xyxy'")
        if len(box) not in (1, FORMATS[wanted].columns):
            raise ValueError(f"{wanted!r} takes {FORMATS[wanted].columns} columns, not {len(box)}")
        return box, wanted

    found = [(_spelt(_by_key(names), parts), meant, allowed) for parts, meant, allowed in _LAYOUTS]
    found = [layout for layout in found if layout[0]]
    # Where a whole set of headings says "bbox", a stray `cx` or `xmax` is some other column.
    marked = [set(box) for box, _, _ in found if len(box) > 1 and all(map(_is_marked, box))]
    found = [layout for layout in found if not marked or any(m <= set(layout[0]) for m in marked)]
    if not found:
        raise ValueError(
            f"no columns hold a box among {_listed(names)}; call them x1, y1, x2, y2, "
            "or pass box_columns='a,b,c,d' and box_format='xyxy'"
        )
    for box, meant, allowed in found:
        if wanted is None and meant is None:
            raise ValueError(f"with {_listed(box)}, {_DOUBTS[len(box)]}")
        if wanted is None or wanted in allowed:
            for name in box:
                if twins := [other for other in names if key_of(other) == key_of(name)][1:]:
                    raise ValueError(f"both {name!r} and {twins[0]!r} name one side; rename one")
            return box, wanted or str(meant)
        if meant is not None and len(box) == 4:  # Later headings would be the image's size.
            break
    box = found[0][0]
    raise ValueError(
        f"{_listed(box)} do not name a box in {wanted!r}; if that is what they hold, "
        f"pass box_columns='{','.join(box)}' too"
    )


def _is_marked(name: str) -> bool:
    return key_of(name).startswith(_PREFIXES[:-1])


def _spelt(keys: dict[str, str], parts: str) -> tuple[str, ...]:
    """The columns that spell all the parts, or none. `bbox_width` comes before `width`."""
    box, every = [], "\n".join(keys)
    for part in parts.split():
        patterns = itertools.product(_PREFIXES, _SPELLINGS.get(part, key_of(part)).split())
        matches = (re.search(f"(?m)^{prefix}{word}$", every) for prefix, word in patterns)
        if (match := next(filter(None, matches), None)) is None:
            return ()
        box.append(keys[match[0]])
    return tuple(box)


def _by_key(names: Sequence[str]) -> dict[str, str]:
    return {key_of(name): name for name in reversed(names)}


def _other(cells: pl.DataFrame, role: str, names: Sequence[str]) -> str | None:
    usual, looser = (keys.split() for keys in _OTHERS[role])
    role_key = "imageid" if role == "image" else role
    keys = usual if role_key in map(key_of, names) else usual + looser
    rivals = [name for key, name in itertools.product(keys, names) if key_of(name) == key]
    for rival in rivals[1:]:
        one, other = cells[rivals[0]], cells[rival]
        if not _agree(one, other, exactly=role == "score"):
            raise ValueError(
                f"both {one.name!r} and {rival!r} could be the {role}, and they differ; "
                f"pass {role}_column={one.name!r} or {role}_column={rival!r}"
            )
    return rivals[0] if rivals else None


def _agree(one: pl.Series, other: pl.Series, *, exactly: bool) -> bool:
    """Ids need only group the rows alike."""
    if pl.Object in (one.dtype, other.dtype):
        return False
    if exactly:
        return one.equals(other)
    return one.n_unique() == other.n_unique() == pl.DataFrame([one, other]).n_unique()


def _existing(names: Sequence[str], wanted: str) -> str:
    if wanted in names:
        return wanted
    for name in names:
        if key_of(name) == key_of(wanted):
            return name
    raise ValueError(f"there is no column {wanted!r} among {_listed(names)}")


def key_of(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def _listed(names: Sequence[str]) -> str:
    return ", ".join(repr(name[:40]) for name in names[:12]) + ", ..." * (len(names) > 12)
