"""Which columns say what image, video, camera or page a row belongs to.

A row must never be suppressed by a row of another image. So a heading that surely names an image
is used, and a column that only may is refused until the user has said what it is.
"""

import itertools
import re
from collections.abc import Sequence
from typing import Any

from boxcull._errors import InputError, Option
from boxcull._records.headings.keys import Sample, key_of, words_of
from boxcull._records.headings.options import either

_FILE = "file|fname|path|url|uri"
_IMAGE = f"image|img|im|photo|picture|pic|{_FILE}"
_ID = f"(?:{_FILE}|ids?|names?|no|nr|num|number|idx|index|key|u?uid|token|stem|counter)*"
# From coarse to fine, which is their order in an id of several parts.
_LEVELS = {
    "video": "video|vid|movie|clip|sequence|scene|recording|audio|document|doc|pdf|slide",
    "camera": "camera|cam",
    "image": _IMAGE,
    "frame": "frame|page|pagelabel",
}
_PREFERRED = ["imageid", "image", "imgid", "img", "imageids"]

# Words that may name an image even beside another column that does.
_SUSPECT = re.compile(
    f"{'|'.join(_LEVELS.values())}|filename|filepath|folder|dir|directory|seq|slice|sensor"
    "|stream|split|subset|dataset|study|series|scan|well|fov"
)
# Words that may where no column names a single image outright.
_POSSIBLE = re.compile(
    "source|src|input|sample|example|asset|media|blob|link|href"
    "|time|timestamp|timepoint|datetime|date|ts|t|pts|frm|view|shot|batch|channel|plane"
    "|site|plate|field|patient|subject|specimen|section|case|plot|sheet|figure|sop|seriesuid"
    "|capture|device|feed|drone|station|trap|session|episode|take|trial|game|flight"
    "|screenshot|snapshot|photograph|raster|mosaic|ortho|orthophoto|wsi|utterance|utt"
    "|jpe?g|png|tiff?|wav|bild|datei|imagen|imagem|immagine|archivo|fichier|foto"
)
# Words under which even an image's file name is something other than the row's image.
_OTHER_FILES = re.compile("tile|patch|window|crop|chip|mask|thumbnail|notes?|comment|remark")
# Words for one object, for how it was found, or for a measure of its image.
_ORDINARY = re.compile(
    "model|detector|weights|description|text|track|tracker|object|obj|det|detection|annotation"
    "|ann|box|bbox|anchor|stride|level|scale|flip|row|unnamed|area|width|height|w|h|size|shape"
    "|fps|rate|colou?r|class|label|category|species|type|kind|status|flag|score|conf|version"
    "|annotator|reviewer|author|user|iscrowd|difficult|truncated|occluded|pose|ignore"
    "|segmentation|keypoints|attributes|rank|cluster|method|algorithm|fold|epoch|offset|origin"
    "|tta|aug|augmentation|network|arch|backbone|checkpoint|head|layer|x|y|col|start|end"
    "|duration|inference|latency|elapsed|created|updated|quality|priority|distance"
)
_MANY_IMAGES = r"mp4|avi|mov|mkv|webm|gif|pdf|nii|nii\.gz|czi|nd2"
_FILE_OF_IMAGES = re.compile(rf"(?i).*\.({_MANY_IMAGES})(\?.*)?")
_MEDIA_FILE = re.compile(
    rf"(?i).*\.({_MANY_IMAGES}|jpe?g|png|bmp|tiff?|webp|jp2|dcm|svs|ndpi|wav|flac|npy)(\?.*)?"
)
_NUMBER = re.compile(r"[-+\d.,]*")
_SERIAL = re.compile(r"(?=\D*\d)[\w./\\:-]+")  # Such as "IMG_0042", or a hash.


def is_video_or_camera(heading: str) -> bool:
    return bool(re.fullmatch(f"(?:{_LEVELS['video']}|{_LEVELS['camera']}){_ID}", key_of(heading)))


def find_image_columns(free: Sequence[str], label: str | None, sample: Sample) -> tuple[str, ...]:
    """Among the columns that have no other role. Several together may name one image."""
    by_level = {
        level: [name for name in free if re.fullmatch(f"(?:{words}){_ID}", key_of(name))]
        for level, words in _LEVELS.items()
    }
    own = _finest(by_level["image"], sample)
    image: list[str] = []
    for level, name in ((key, name) for key, names in by_level.items() for name in names):
        # A column that adds nothing to the image's own name stays out of its id.
        known = [*own, *(other for other in image if other in by_level[level])]
        if name in own or (level != "image" and (not known or sample.splits(name, known))):
            image.append(name)

    groups = [*image, label] if label else image
    # A video's name does not tell its frames apart, nor a frame's number its video.
    is_named = bool(own) and not _all_match(_FILE_OF_IMAGES, sample.head(own[0]))
    for name in free:
        is_taken = any(name in names for names in by_level.values())
        if is_taken or not _may_be_image(name, sample, is_named, len(image)):
            continue
        if sample.splits(name, groups):
            raise InputError(
                f"the column {name!r} may tell images apart; if it does, pass ",
                Option("image_column", ",".join([name, *image])),
                ", and if not, ",
                Option("image_column", ",".join(image)),
            )
    return tuple(image)


def _finest(names: list[str], sample: Sample) -> list[str]:
    """One of the columns that each name the image, as a path does better than a file name."""
    names = sorted(names, key=lambda name: [*_PREFERRED, key_of(name)].index(key_of(name)))
    for other in names[1:]:
        if not sample.splits(other, names[:1]):
            continue
        if key_of(names[0]) in _PREFERRED or sample.splits(names[0], [other]):
            choices = names[0], other, f"{names[0]},{other}"
            raise InputError(
                f"both {names[0]!r} and {other!r} could be the image, and they differ; pass ",
                *either(*(Option("image_column", choice) for choice in choices)),
            )
        names[0] = other
    return names[:1]


def _may_be_image(name: str, sample: Sample, is_named: bool, parts: int) -> bool:
    """`parts` is how many columns are known to name the image, its video or its frame."""
    words = words_of(name) | {key_of(name)}
    if any(map(_OTHER_FILES.fullmatch, words)):
        return False
    if any(map(_ORDINARY.fullmatch, words)):  # But "color_image" may hold the image's file.
        return not parts and _all_match(_MEDIA_FILE, sample.head(name))
    if any(map(_SUSPECT.fullmatch, words)):
        return True
    if not is_named and any(map(_POSSIBLE.fullmatch, words)):
        return True
    values = sample.head(name)
    if _all_match(_MEDIA_FILE, values):
        return True
    if is_named or parts > 1 or not all(type(value) in (int, str) for value in values):
        return False

    # A file that was written image by image has its ids in runs; one sorted by score does not.
    distinct, runs = len(set(values)), len(list(itertools.groupby(values)))
    is_in_runs = distinct == runs <= len(values) / 2
    is_text = not any(_NUMBER.fullmatch(str(value)) for value in values[:10])
    if parts:  # Beside a frame's number, a repeated id is a track's, but a name may be a video's.
        return is_in_runs and is_text and "id" not in words
    has_id_heading = len(words) > 1 and any(re.fullmatch(_ID, word) for word in words)
    are_ids = has_id_heading or (is_text and _all_match(_SERIAL, values))
    return is_in_runs or (are_ids and distinct < runs)


def _all_match(pattern: re.Pattern[str], values: Sequence[Any]) -> bool:
    return len(values) > 0 and all(isinstance(v, str) and pattern.fullmatch(v) for v in values)
