"""From any format to any other."""

import os
from contextlib import nullcontext
from pathlib import Path

from qpcell.errors import UsageError
from qpcell.objects.collection import Objects
from qpcell.objects.formats.registry import format_of
from qpcell.objects.operations.selection import Names, located, regions_for
from qpcell.objects.reading import ObjectSource, read_objects
from qpcell.slides.opening import SlideSource, open_slide, paths_of


def convert(
    source: ObjectSource,
    output: str | os.PathLike[str],
    *,
    format: str | None = None,
    regions: ObjectSource | None = None,
    region_class: Names = (),
    exclude_class: Names = (),
    slide: SlideSource | None = None,
    pixel_size_um: float | None = None,
    overwrite: bool = False,
) -> Objects:
    """Write the objects in the format that the suffix of `output` names, and return them.

    `regions` fills a table's `region` column and removes no row. `slide` gives a table its `slide` column and a label
    image its size, and places objects that were saved in µm or nm.
    """
    if regions is not None and (format or format_of(Path(output))) not in ("csv", "parquet"):
        raise UsageError("Only CSV and Parquet record regions. To keep what lies inside them, use `objects filter`.")
    if slide is None and pixel_size_um is not None:
        raise UsageError("--pixel-size corrects the value in --slide, which is missing.")
    with nullcontext() if slide is None else open_slide(slide, pixel_size_um=pixel_size_um) as image:
        objects = read_objects(source, slide=image)
        if image is not None:
            provenance = objects.provenance | {"slide": image.provenance()}
            objects = Objects(objects.batches, provenance, sources=(*objects.sources, *paths_of(image)))
        if areas := regions_for(objects, regions, region_class, exclude_class, image):
            objects = objects.map(lambda table: located(table, areas)[1], areas.sources)
        objects.write(output, format, overwrite=overwrite)
    return objects
