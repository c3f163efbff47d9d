"""Which columns say what image, video, camera or page a row belongs to.

A row must never be suppressed by a row of another image. So a heading that surely names an image
is used, and a column that only may is refused until the user has said what it is. Where not even
the values tell a row's id from an image's, see `doubtful_columns.py`.
"""

import itertools
import re
from collections.abc import Sequence
from typing import Any, Literal

from boxcull._errors import InputError, Option
from boxcull._records.headings.keys import ColumnValues, key_of, words_of
from boxcull._records.headings.options import either
from boxcull._records.lookup import IMAGE_TYPES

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
# Words for what a row's own id numbers, or for its text.
_OF_A_ROW = re.compile(
    "candidate|proposal|prediction|pred|result|instance|feature|query|record|entry|item|entity"
    "|roi|region|cell|nucleus|person|face|[fgo]id|guid|pk|objectid|rowid|serial|hash"
    "|tags?|extra|meta|metadata|info|other|word|ocr|transcription|caption|count"
)
_MANY_IMAGES = r"mp4|avi|mov|mkv|webm|gif|pdf|nii|nii\.gz|czi|nd2"
_FILE_OF_IMAGES = re.compile(rf"(?i).*\.({_MANY_IMAGES})(\?.*)?")
_MEDIA_FILE = re.compile(rf"(?i).*\.({_MANY_IMAGES}|{IMAGE_TYPES}|svs|ndpi|wav|flac|npy)(\?.*)?")
_NUMBER = re.compile(r"[-+\d.,]*")
_CODE = re.compile(r"[\w./\\:-]+")  # One word.
_UUID = re.compile(r"(?i)[0-9a-f]{8}(-?[0-9a-f]{4}){4}[0-9a-f]{8}")
_SERIAL = re.compile(r"(?=\D*\d)[\w./\\:-]+")  # Such as "IMG_0042", or a hash.


def is_video_or_camera(heading: str) -> bool:
    return bool(re.fullmatch(f"(?:{_LEVELS['video']}|{_LEVELS['camera']}){_ID}", key_of(heading)))


def find_image_columns(
    free: Sequence[str], label: str | None, sample: ColumnValues
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Of the columns with no other role, those that together name the image; and the doubtful."""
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
    doubtful = []
    for name in free:
        if any(name in names for names in by_level.values()):
            continue
        verdict = _classify(name, sample, is_named, len(image))
        if verdict != "ordinary" and sample.splits(name, groups):
            if verdict == "suspect":
                raise may_be_image(name, image)
            doubtful.append(name)
    return tuple(image), tuple(doubtful)


def may_be_image(name: str, image: Sequence[str]) -> InputError:
    """`image` has the columns that surely name the image."""
    return InputError(
        f"the column {name!r} may tell images apart; if it does, pass ",
        Option("image_column", ",".join([name, *image])),
        ", and if not, ",
        Option("image_column", ",".join(image)),
    )


def _finest(names: list[str], sample: ColumnValues) -> list[str]:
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


def _classify(
    name: str, sample: ColumnValues, is_named: bool, parts: int
) -> Literal["suspect", "doubtful", "ordinary"]:
    """`parts` is how many columns are known to name the image, its video or its frame."""
    words = words_of(name) | {key_of(name)}
    if _has_word(_OTHER_FILES, words):
        return "ordinary"
    if _has_word(_ORDINARY, words):  # But "color_image" may hold the image's file.
        return "suspect" if not parts and _all_match(_MEDIA_FILE, sample.head(name)) else "ordinary"
    if _has_word(_SUSPECT, words) or (not is_named and _has_word(_POSSIBLE, words)):
        return "suspect"
    values = sample.head(name)
    if _all_match(_MEDIA_FILE, values):
        return "suspect"
    if is_named or parts > 1 or not all(type(value) in (int, str) for value in values):
        return "ordinary"
    texts = list(map(str, values))
    is_text = not any(map(_NUMBER.fullmatch, texts[:10]))
    # Beside a frame's number, an id is a track's and a time the row's, but a name may be a video's.
    if parts and (not is_text or words & {"id", "at"}):
        return "ordinary"

    # A file that was written image by image has its ids in runs; one sorted by score does not.
    distinct, runs = len(set(texts)), len(list(itertools.groupby(texts)))
    has_id_heading = len(words) > 1 and _has_word(re.compile(_ID), words)
    if distinct < runs:
        are_ids = has_id_heading or (is_text and _all_match(_SERIAL, texts))
        return "suspect" if are_ids and not parts else "ordinary"
    if 2 * runs <= len(texts):
        return "suspect"
    repeats_an_id = has_id_heading and distinct < len(texts)  # A row's own id never does.
    if re.fullmatch(_ID, key_of(name)) or (_has_word(_OF_A_ROW, words) and not repeats_an_id):
        return "ordinary"
    return "doubtful" if _could_name_images(name, texts, has_id_heading) else "ordinary"


def _could_name_images(name: str, texts: list[str], has_id_heading: bool) -> bool:
    """Sentences, fractions and measures could not. Nor could a count, or a UUID for each row."""
    if len(set(texts)) == len(texts) and _all_match(_UUID, texts):
        return False
    if not all(text.isdecimal() and len(text) < 100 for text in texts):
        return _all_match(_CODE, texts) and not _all_match(_NUMBER, texts)
    numbers = list(map(int, texts))
    is_a_run = sorted(numbers) == list(range(min(numbers), min(numbers) + len(numbers)))
    if has_id_heading or (is_a_run and min(numbers) <= 1):
        return not is_a_run
    return numbers == sorted(numbers) and not key_of(name).endswith("s")  # A plural is a count.


def _has_word(pattern: re.Pattern[str], words: set[str]) -> bool:
    return any(map(pattern.fullmatch, words))


def _all_match(pattern: re.Pattern[str], values: Sequence[Any]) -> bool:
    return len(values) > 0 and all(isinstance(v, str) and pattern.fullmatch(v) for v in values)
