"""The OME-XML that OME-TIFF and converted OME-Zarr carry."""

from dataclasses import dataclass
from xml.etree import ElementTree

from qpcell.slides.calibration import PixelSize, pixel_size, to_um


@dataclass(frozen=True)
class OmeImage:
    name: str
    width: int
    height: int
    pixel_size_um: PixelSize | None
    unit: str
    channel_names: list[str | None]
    channel_colours: list[str | None]
    samples: int


def parse_images(xml: str | bytes | None) -> list[OmeImage]:
    """The images that a document describes; none if it is not well formed, as pixels can be read without it."""
    try:
        root = ElementTree.fromstring(xml or "")
    except ElementTree.ParseError:
        return []
    images = []
    for image in root.iterfind("{*}Image"):
        for pixels in image.iterfind("{*}Pixels"):
            channels = pixels.findall("{*}Channel")
            x_um, y_um = (
                to_um(pixels.get(f"PhysicalSize{axis}"), pixels.get(f"PhysicalSize{axis}Unit", "µm")) for axis in "XY"
            )
            images.append(
                OmeImage(
                    name=image.get("Name", ""),
                    width=int(pixels.get("SizeX", 0)),
                    height=int(pixels.get("SizeY", 0)),
                    pixel_size_um=pixel_size(x_um, y_um),
                    unit=pixels.get("PhysicalSizeXUnit", "µm"),
                    channel_names=[channel.get("Name") or channel.get("Fluor") for channel in channels],
                    channel_colours=[_hex_colour(channel.get("Color")) for channel in channels],
                    samples=int(channels[0].get("SamplesPerPixel", 1)) if channels else 1,
                )
            )
    return images


def _hex_colour(rgba: str | None) -> str | None:
    return f"{int(rgba) >> 8 & 0xFFFFFF:06X}" if rgba and rgba.removeprefix("-").isdecimal() else None
