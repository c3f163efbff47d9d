"""A YOLO data set by its data.yaml: one split's labels, class names and images."""

import os
from pathlib import Path
from typing import Any

from boxcull._errors import InputError, Option
from boxcull._io import limits
from boxcull._io.classes import names_by_number, read_yaml
from boxcull._io.formats import yolo
from boxcull._io.formats.folders import files_in
from boxcull._io.formats.text import read_lines
from boxcull._io.images import images_in, in_pixels, measured
from boxcull._io.messages import notes, warn_of_input
from boxcull._io.options import ReadOptions
from boxcull._io.table import Table
from boxcull._records.headings.options import either

USUAL_NAME = "data.yaml"
_SPLITS = "val", "test", "train", "minival"


def read(path: Path, options: ReadOptions) -> Table:
    """An image without a label file is background."""
    path = path / USUAL_NAME if path.is_dir() else path
    description = read_yaml(path, options.encoding)
    sources = [_located(entry, path, description) for entry in _entries(description, options.split)]
    images = [image for source in sources for image in _images(source)]
    folders = [source for source in sources if source.suffix != ".txt"]
    holders = [*folders, *(image.parent for image in images)] or [path.parent]
    root = Path(os.path.commonpath(holders))
    listing = measured(images, root)

    files = {}
    for stem, fields in listing.items():
        image = root / fields["file_name"]
        if (file := _labels_of(image.parent) / f"{image.stem}.txt").is_file():
            files[stem] = file
    every: dict[str, Path] = {}
    for folder in filter(Path.is_dir, map(_labels_of, folders)):
        every |= files_in(folder, ".txt")
    if not images:  # Labels are often copied without their images.
        files = every
    elif strays := sorted(set(every.values()) - set(files.values())):
        problem = f"{len(strays):,} label files have no image and are left out, such as {strays[0]}"
        warn_of_input(problem, source=path)
    if not files:
        raise InputError(f"{_labels_of(root)} holds no label files for its images")
    limits.check_files(*files.values())

    options = options.replace(
        keypoint_shape=options.keypoint_shape or description.get("kpt_shape"),
        images=listing or options.images,
    )
    table = yolo.parse(read_lines(path, options, files), options, is_truth=True)
    names = names_by_number(description["names"])
    table = table.with_listings(categories={n: {"name": name} for n, name in names.items()})
    return in_pixels(table.with_listings(images=listing), listing) if listing else table


def _entries(description: dict[str, Any], split: str | None) -> list[str]:
    present = [name for name in _SPLITS if description.get(name)]
    if split is None and (present[:1] == ["val"] or len(present) == 1):
        split = present[0]
        if len(present) > 1:
            notes.info("Reading the split 'val'; the others are %s", ", ".join(present[1:]))
    if not present:
        raise InputError("it names no images for train, val or test")
    if split not in present:
        raise InputError("choose its split with ", *either(*(Option("split", s) for s in present)))
    entries = description[str(split)]
    return list(map(str, entries if isinstance(entries, list) else [entries]))


def _located(entry: str, path: Path, description: dict[str, Any]) -> Path:
    """A data set is often moved without its `path` being changed, and Roboflow adds a "../"."""
    top = str(description.get("path") or "")
    for root in path.parent / top, Path(top or path.parent), path.parent:
        for source in root / entry, root / entry.removeprefix("../"):
            if source.exists() or _labels_of(source).exists():
                return Path(os.path.normpath(source.absolute()))
    raise InputError(f"its {entry!r} is not in {path.parent / top}; correct its 'path'")


def _images(source: Path) -> list[Path]:
    """Those in a folder, or those that a text file lists."""
    if source.suffix != ".txt":
        return images_in(source)
    lines = filter(None, map(str.strip, source.read_text("utf-8-sig").splitlines()))
    return [Path(os.path.normpath(source.parent / line)) for line in lines]


def _labels_of(folder: Path) -> Path:
    """The last "images" in a folder's path becomes "labels"."""
    before, found, after = f"/{folder.as_posix()}/".rpartition("/images/")
    return Path(f"{before}/labels/{after}"[1:]) if found else folder
