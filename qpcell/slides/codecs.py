"""JPEG and JPEG 2000, where a plain call to a codec would hide damage or give the wrong colours."""

import re

import imagecodecs
import numpy as np
import simplejpeg

from qpcell.slides.colours import cmyk_to_rgb, ycbcr_to_rgb

# libjpeg only warns of these, and fills the rest with grey. Some encoders leave a few harmless bytes of padding.
_DAMAGE = re.compile(r"Corrupt JPEG data: (?!\d extraneous)|Premature end")
# An Adobe marker that says "not transformed". A marker of the stream's own overrules it.
_HOLDS_RGB = b"\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00\x00"


def decode_jpeg(data: bytes, *, tables: bytes | None = None, tagged_rgb: bool = False) -> np.ndarray:
    """Decode to [height, width, 1 or 3].

    `tagged_rgb` is the container's word that the samples are not YCbCr. Subsampling proves it wrong.
    """
    if not data.startswith(b"\xff\xd8"):
        raise ValueError("the data is not JPEG")
    if tables:
        data = tables[:-2] + data[2:]
    try:
        _, _, stored_as, subsampling = simplejpeg.decode_jpeg_header(data, strict=False)
        if tagged_rgb and subsampling == "444":
            data = data[:2] + _HOLDS_RGB + data[2:]
        wanted = {"Gray": "GRAY", "CMYK": "CMYK", "YCCK": "CMYK"}.get(stored_as, "RGB")
        pixels = simplejpeg.decode_jpeg(data, wanted, strict=True)
    except (ValueError, KeyError) as error:
        if _DAMAGE.search(str(error)):
            raise
        pixels = np.atleast_3d(imagecodecs.jpeg_decode(data))  # 12-bit, lossless, or sampled in a rare way
    return cmyk_to_rgb(~pixels) if pixels.shape[2] == 4 else pixels


def decode_jpeg2000(data: bytes, *, tagged_ycbcr: bool = False) -> np.ndarray:
    """Decode to [height, width, samples]. The codec turns YCbCr into RGB only if the stream itself shows the need."""
    pixels = np.atleast_3d(imagecodecs.jpeg2k_decode(data))
    if tagged_ycbcr and pixels.shape[2] == 3 and data.startswith(b"\xff\x4f\xff\x51"):
        subsampled = data[46:48] != b"\x01\x01"  # of the second component, in the SIZ segment
        transformed = data[data.index(b"\xff\x52", 51) + 8]  # in the COD segment
        if not subsampled and not transformed:
            return ycbcr_to_rgb(pixels)
    return pixels
