"""What there is to choose from."""

from pathlib import Path
from typing import Any

import msgspec

from qpcell.detectors.catalogue import CLASSICAL, MODELS_FOLDER
from qpcell.detectors.classical.model import Classical
from qpcell.detectors.onnx.card import CARD_KEY
from qpcell.detectors.onnx.session import start_session


def list_models() -> list[dict[str, Any]]:
    """Describe every bundled model and classical detector, as `qpcell models --json` does.

    Each has a `name`, a `description` and a `kind`: `onnx` or `classical` for a nucleus detector, `assay` for a network
    that an assay runs by itself. Networks have their `card`, whose `training_data` gives the credit that is due.
    Classical detectors have their `parameters`, each as a JSON Schema with its default and limits.
    """
    files = sorted(MODELS_FOLDER.rglob("*.onnx"), key=lambda path: (path.parent, path.stem))
    return [*map(_network, files), *map(_classical, CLASSICAL.values())]


def _network(path: Path) -> dict[str, Any]:
    card = msgspec.json.decode(start_session(path, path.name, "cpu").get_modelmeta().custom_metadata_map[CARD_KEY])
    return {
        "name": path.relative_to(MODELS_FOLDER).with_suffix("").as_posix(),
        "kind": "onnx" if path.parent == MODELS_FOLDER else "assay",
        "description": card.get("description", ""),
        "card": card,
    }


def _classical(detector: type[Classical]) -> dict[str, Any]:
    schema = msgspec.json.schema(detector)["$defs"][detector.__name__]
    return {
        "name": detector.name,
        "kind": "classical",
        "description": schema["description"],
        "parameters": schema["properties"],
    }
