"""qpcell demo"""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option


def demo(
    output: Annotated[Path, Option("--output", "-o", metavar="DIR", help="The folder to write.")] = Path("qpcell-demo"),
) -> None:
    """Try qpcell on a small sample: colon glands stained with DAB, from scikit-image."""
    from importlib import resources

    from qpcell.destination import check_destination, written_whole
    from qpcell.pipeline.detection import detect
    from qpcell.report.overlay import overlay

    image, cells_path, picture = (output / f"qpcell-demo{suffix}" for suffix in (".png", ".geojson", "-overlay.png"))
    check_destination(image)
    with written_whole(image) as partial:
        partial.write_bytes(resources.files("skimage").joinpath("data", "ihc.png").read_bytes())
    cells = detect(image, cells_path)
    overlay(image, cells, picture)
    typer.echo(
        f"Found {len(cells):,} cells, and wrote:\n"
        f"  {picture}  to look at\n"
        f"  {image}  to open in QuPath\n"
        f"  {cells_path}  to drag onto the open image"
    )
