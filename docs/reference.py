"""Remakes reference.md from the docstrings: `python docs/reference.py`."""

import inspect
import operator
import re
import textwrap
from pathlib import Path

import boxcull

PAGE = Path(__file__).with_suffix(".md")
PREFACE = """# Reference

Every public name, as its docstring describes it. [Conventions](conventions.md) has the rules that
they share, [files](files.md) the commands, and [switching](switching.md) `boxcull.compat`.
"""
PARTS = {
    "On arrays": "nms soft_nms matrix_nms explain iou convert Masks Poses warm_up InputError",
    "From a model": "from_yolo from_detr from_scores sliced tile_grid",
    "On records": "Detections Truth fuse merge merge_tiles Settings load_settings",
    "In other libraries": "accelerate use_soft_nms",
    "With the `cli` extra": "read write evaluate tune draw",
    "With the `dask` extra": "distributed.nms distributed.soft_nms",
}


def signature(name, value):
    parameters = inspect.signature(value).parameters.values()
    bare = inspect.Signature(
        [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
    )
    lines = textwrap.fill(f"boxcull.{name}{bare}", 96, subsequent_indent="    ")
    return f"```text\n{lines}\n```"


def section(title, body):
    """Each unindented line starts an entry, as `name : type`."""
    entries = re.sub(r"(?m)^(\S.*?)(?: : (.*))?$", entry, body.strip())
    return f"**{title}**\n\n" + re.sub(r"(?m)^    ", "  ", entries)


def entry(match):
    return f"- **{match[1]}**" + (f" ({match[2]})" if match[2] else "")


def described(name, level="###"):
    value = operator.attrgetter(name)(boxcull)
    summary, *rest = re.split(r"(?m)^(\w+)\n-+\n", inspect.getdoc(value))
    pairs = zip(rest[::2], rest[1::2], strict=True)
    sections = [section(title, body) for title, body in pairs if title != "Examples"]
    members = vars(value).items() if inspect.isclass(value) else ()
    methods = [
        described(f"{name}.{method}", "####")
        for method, member in members
        if method[0] != "_" and inspect.isroutine(member) and member.__doc__
    ]
    call = [] if name == "Masks" else [signature(name, value)]  # Its own methods make one.
    heading = f"{level} {name}", *call, summary.strip()
    return "\n\n".join([*heading, *sections, *methods])


def page():
    parts = [
        "\n\n".join([f"## {title}", *map(described, names.split())])
        for title, names in PARTS.items()
    ]
    return PREFACE + "\n" + "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
