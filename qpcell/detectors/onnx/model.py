"""A model that is an ONNX file."""

import hashlib
from pathlib import Path
from typing import Any

import msgspec

from qpcell.detectors.detector import Detector, Image, Nuclei, Scene
from qpcell.detectors.onnx.card import CARD_KEY, Card
from qpcell.detectors.onnx.session import Device, start_session
from qpcell.detectors.onnx.star import star_polygons
from qpcell.errors import InputError


class OnnxModel:
    """Runs the file as its card says."""

    def __init__(self, path: Path, device: Device = "auto", threshold: float | None = None) -> None:
        try:
            content = path.read_bytes()
        except OSError as error:
            raise InputError(f"Cannot read the model {path}: {error.strerror}. Check the path.") from error
        self._sha256 = hashlib.sha256(content).hexdigest()
        self._session = start_session(content, path.name, device)
        try:
            self.card = msgspec.json.decode(self._session.get_modelmeta().custom_metadata_map[CARD_KEY], type=Card)
        except (KeyError, msgspec.DecodeError) as error:
            raise InputError(f"{path.name} has no usable model card ({error}). See docs/models.md.") from error
        if threshold is not None:
            self.card = msgspec.structs.replace(self.card, threshold=threshold)
        self.pixel_size_um, self.classes = self.card.pixel_size_um, self.card.classes
        self.stride_px, self.halo_px = self.card.stride_px, self.card.halo_px

    def describe(self) -> dict[str, Any]:
        return {"name": self.card.name, "sha256": self._sha256, "threshold": self.card.threshold}

    def for_scene(self, scene: Scene) -> Detector:
        if (self.card.input == "nuclear") != (scene.stain == "fluorescence"):
            kind = "fluorescence" if self.card.input == "nuclear" else "brightfield"
            raise InputError(
                f'The model "{self.card.name}" is for {kind} images, but the stain here is {scene.stain}. '
                "Choose another --model, or correct the stain with --stain."
            )
        return self.detect

    def detect(self, image: Image) -> Nuclei:
        names = ["centres_px", "rays_px", "confidence", *(["class_scores"] if self.classes else [])]
        centres, rays, confidence, *scores = self._session.run(names, {"image": image[None]})
        outlines, kept = star_polygons(centres, rays, confidence, self.card.threshold)
        class_codes = scores[0][kept].argmax(axis=1) if scores else None
        return Nuclei(outlines, centres[kept].astype(float), confidence[kept], class_codes)
