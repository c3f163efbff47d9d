"""The command `merge-tiles`."""

import functools
from typing import Annotated

import typer

from boxcull._cli.options import Output, Source
from boxcull._cli.terminal import WORKING, messages, say
from boxcull._io.options import ReadOptions


def merge_tiles(
    source: Source,
    output: Output = None,
    origin_columns: Annotated[
        str | None,
        typer.Option(
            help="The columns of each tile's x,y or x1,y1,x2,y2 in its scene.",
            show_default="from DOTA's or SAHI's file names",
        ),
    ] = None,
    name_pattern: Annotated[
        str | None,
        typer.Option(help="How other files are named, in pixels, such as '{scene}_{y}_{x}'."),
    ] = None,
    tile_size: Annotated[
        str | None,
        typer.Option(help="One side, or WIDTH,HEIGHT.", show_default="from the input"),
    ] = None,
    coordinates: Annotated[
        str, typer.Option(help="tile, or scene if the boxes are already placed.")
    ] = "tile",
    iou_type: Annotated[
        str | None, typer.Option(help="What to compare: bbox or segm.", show_default="the boxes")
    ] = None,
    iou_threshold: Annotated[
        float, typer.Option(help="Join boxes that overlap by more where their tiles meet.")
    ] = 0.5,
    margin: Annotated[
        float | None,
        typer.Option(help="A side this near a tile's edge is cut.", show_default="2% of a tile"),
    ] = None,
    *,
    reading: ReadOptions,
) -> None:
    """Join the detections of a large scene's tiles, and put them in the scene's coordinates.

    \b
    boxcull merge-tiles tiles.csv -o scenes.csv
    boxcull merge-tiles tiles.csv -o scenes.csv --origin-columns left,top --tile-size 640
    """
    from boxcull._cli import files
    from boxcull._evaluation.text import counted
    from boxcull._io.messages import errors_from
    from boxcull._io.tiled import find_tiles, merged
    from boxcull._records.headings.options import as_names

    files.check_output(output)
    table = files.load(source, reading)
    origins = as_names(origin_columns or "")
    doubtful = tuple(name for name in table.columns.doubtful if name not in origins)
    layout = reading, origin_columns, name_pattern, tile_size
    merge = functools.partial(
        merged,
        coordinates=coordinates,
        iou_type=iou_type,
        iou_threshold=iou_threshold,
        margin=margin,
    )
    with errors_from(source), messages.status(WORKING):
        table = table.scored(as_weights=False)
        table = table.replace(columns=table.columns._replace(doubtful=doubtful))
        tiles = find_tiles(table, *layout)
        result = merge(table, tiles)
        files.check_other_readings(
            source, table, lambda split: merge(split, find_tiles(split, *layout)), result
        )
    files.save(result, output, reading.replace(images=None))  # Those were the tiles.
    counts = f"{counted(len(tiles.scenes), 'tile')} of {counted(len(set(tiles.scenes)), 'scene')}"
    say(f"{len(result):,} of {len(table):,} boxes remain, from {counts}")
