"""qpcell detect"""

import time
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from qpcell.cli import options
from qpcell.cli.messages import progress_display, say_error
from qpcell.errors import QpcellError, UsageError


def detect(
    slides: Annotated[list[str], Argument(metavar="SLIDE...", help="Slide files, or folders of them.")],
    output: Annotated[
        Path, Option("--output", "-o", metavar="OUT", help="A .geojson(.gz) file, or a folder that gets NAME.geojson.")
    ],
    model: options.Model = None,
    pixel_size: options.PixelSize = None,
    stain: options.Stain = None,
    channel: options.Channel = None,
    series: options.Series = None,
    z: options.ZPlane = None,
    t: options.TimePoint = None,
    regions: options.Regions = None,
    region_class: options.RegionClasses = None,
    exclude_class: options.ExcludeClasses = None,
    nuclei_only: Annotated[bool, Option("--nuclei-only", help="Write nuclei as detections, with no cells.")] = False,
    expansion: Annotated[float, Option(metavar="UM", help="How far a cell reaches beyond its nucleus.")] = 5.0,
    no_measurements: Annotated[bool, Option("--no-measurements", help="Write outlines only.")] = False,
    measurements: options.MeasurementSet = "default",
    stain_vectors: options.StainVectors = None,
    full_resolution: Annotated[
        bool, Option("--full-resolution", help="Measure the slide's own pixels, not those of the working scale.")
    ] = False,
    formats: Annotated[
        list[str] | None,
        Option("--format", metavar="FORMAT", help="geojson (default), geojson.gz, parquet or csv. Repeatable."),
    ] = None,
    overlay: Annotated[Path | None, Option(metavar="PICTURE.png", help="Also draw the cells on the slide.")] = None,
    overwrite: options.Overwrite = False,
    tile_size: options.TileSize = 1024,
    workers: options.Workers = None,
    device: options.Device = "auto",
) -> None:
    """Find and measure every cell on a slide, and write them for QuPath.

    The stain, nuclear channel, model and scale are worked out from the slide unless you give them.

    \b
    qpcell detect slide.svs -o cells.geojson
    qpcell detect slides/ -o results/ --regions annotations/ --region-class Tumor
    """
    from qpcell.objects.regions import is_folder_of_objects
    from qpcell.pipeline.detection import detect as detect_cells
    from qpcell.pipeline.outputs import output_paths
    from qpcell.report.overlay import check_picture_path
    from qpcell.report.overlay import overlay as draw_overlay
    from qpcell.slides.opening import find_slides, open_slide, slide_name

    found = find_slides(slides)
    outputs = output_paths(found, output, formats or ())
    if len(found) > 1 and regions and not is_folder_of_objects(regions):
        raise UsageError("One regions file cannot serve several slides. Give a folder with NAME.geojson for each.")
    if overlay:
        if len(found) > 1:
            raise UsageError("--overlay draws one slide. Run the slides one by one, or leave it out.")
        check_picture_path(overlay, [Path(each) for each in (*found, regions) if each])

    failures = 0
    for location, paths in zip(found, outputs, strict=True):
        start, name = time.perf_counter(), slide_name(location)
        try:
            with (
                open_slide(location, pixel_size_um=pixel_size, series=series, z=z, t=t) as slide,
                progress_display(name) as progress,
            ):
                cells = detect_cells(
                    slide,
                    paths,
                    model=model,
                    stain=stain,
                    channel=channel,
                    regions=regions,
                    region_class=region_class or (),
                    exclude_class=exclude_class or (),
                    nuclei_only=nuclei_only,
                    expansion_um=expansion,
                    measurements=False if no_measurements else measurements,
                    stain_vectors=stain_vectors,
                    full_resolution=full_resolution,
                    tile_size_px=tile_size,
                    workers=workers,
                    device=device,
                    overwrite=overwrite,
                    progress=progress,
                )
                if overlay:
                    draw_overlay(slide, cells, overlay)
        except UsageError:
            raise
        except QpcellError as error:
            say_error(error)
            failures += 1
            continue
        what, written = "nuclei" if nuclei_only else "cells", ", ".join(map(str, filter(None, [*paths, overlay])))
        typer.echo(f"{name}: {len(cells):,} {what} in {time.perf_counter() - start:.1f} s -> {written}")
    if failures:
        raise typer.Exit(1)
