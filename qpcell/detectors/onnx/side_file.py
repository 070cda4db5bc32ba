"""The card of a model that was made elsewhere: MODEL.json beside MODEL.onnx, with defaults for nearly everything."""

import math
from pathlib import Path
from typing import Annotated, Any, get_args

import msgspec
import numpy as np

from qpcell.detectors.onnx.card import Card, DecoderName
from qpcell.detectors.onnx.decoder import Decoder
from qpcell.detectors.onnx.inputs import NetworkInput
from qpcell.errors import InputError

_EXAMPLE = '{"decoder": "stardist", "pixel_size_um": 0.5}'
# A usual U-Net sees about this far, and the largest nuclei reach about this far.
_HALO_PX, _HALO_UM = 96, 20
_NUCLEUS_AREA_UM2 = 32.5


class _Essentials(msgspec.Struct):
    decoder: DecoderName
    pixel_size_um: Annotated[float, msgspec.Meta(ge=0.05, le=2.5)]


def read_side_file(model: Path, network_input: NetworkInput) -> Card:
    path = model.with_suffix(".json")
    if not path.is_file():
        raise InputError(
            f"{model.name} has no model card. Describe it in {path.name} beside it, as in {_EXAMPLE}; "
            "see docs/own-models.md."
        )
    try:
        fields = msgspec.json.decode(path.read_text("utf-8-sig"), type=dict[str, Any])
        given = msgspec.convert(fields, _Essentials)
        defaults = {
            "name": model.stem,
            "input": "rgb" if network_input.channels == 3 else "nuclear",
            "nucleus_area_px": _NUCLEUS_AREA_UM2 / given.pixel_size_um**2,
            "stride_px": 32,
            "halo_px": max(_HALO_PX, math.ceil(_HALO_UM / given.pixel_size_um)),
            "threshold": 0.5,
            "normalisation": "unit",
            **Decoder.named(given.decoder).defaults,
        }
        if network_input.dtype is np.uint8:
            defaults["normalisation"] = "none"
        return msgspec.convert(defaults | fields, Card)
    except (OSError, UnicodeError, msgspec.DecodeError) as error:
        raise InputError(
            f"{path.name} cannot be used: {error}. It should read like {_EXAMPLE}, in UTF-8, "
            f"with one of the decoders {', '.join(get_args(DecoderName))}; see docs/own-models.md."
        ) from error
