"""A model that is an ONNX file."""

import hashlib
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from qpcell.detectors.detector import Detector, Image, Nuclei, Scene
from qpcell.detectors.onnx.card import CARD_KEY, Card
from qpcell.detectors.onnx.decoder import Candidates, Decoder, MisfitError, Outputs
from qpcell.detectors.onnx.hematoxylin import HematoxylinChannel
from qpcell.detectors.onnx.inputs import NetworkInput
from qpcell.detectors.onnx.session import Device, one_line, start_session
from qpcell.detectors.onnx.side_file import read_side_file
from qpcell.detectors.onnx.windows import Windows
from qpcell.errors import InputError

_TRIAL_PX = 96


class OnnxModel:
    """Runs the file as its card says or, if it has none, as the side file does."""

    def __init__(self, path: Path, device: Device = "auto", threshold: float | None = None) -> None:
        self._file_name, self._arguments = path.name, (path.absolute(), device, threshold)
        try:
            self._sha256 = _digest(path)
        except OSError as error:
            raise InputError(f"Cannot read the model {path}: {error.strerror}. Check the path.") from error
        self._session = start_session(path, path.name, device)
        network_input = NetworkInput.of(self._session.get_inputs(), path.name)
        own_card = self._session.get_modelmeta().custom_metadata_map.get(CARD_KEY)
        self._described_beside = own_card is None
        try:
            card = read_side_file(path, network_input) if own_card is None else msgspec.json.decode(own_card, type=Card)
        except msgspec.DecodeError as error:
            raise InputError(f"{path.name} has an unusable model card ({error}). Try a newer qpcell.") from error
        self.card = card if threshold is None else msgspec.structs.replace(card, threshold=threshold)
        self._input, self._decoder = network_input.as_on(card, path.name), Decoder.named(card.decoder)

        self._windows = Windows.of(self._input.size_px, card.halo_px) if self._input.size_px else None
        self.pixel_size_um, self.classes, self.halo_px = card.pixel_size_um, card.classes, card.halo_px
        self.stride_px = self._windows.step_px if self._windows else card.stride_px
        self.overlap_px = self._windows.overlap_px if self._windows else 0
        # A model that does not fit says so now, before a slide is read. Odd numbers of strides show up a wrong stride.
        side = (_TRIAL_PX // card.stride_px | 1) * card.stride_px
        height, width = self._input.size_px or (side, side + 2 * card.stride_px)
        self._candidates(self._input, np.full((height, width, 1), 255 * (card.input == "rgb"), np.uint8))

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process starts a session of its own."""
        return OnnxModel, self._arguments

    def describe(self) -> dict[str, Any]:
        description = {"name": self.card.name, "sha256": self._sha256, "threshold": self.card.threshold}
        return description | ({"card": msgspec.to_builtins(self.card)} if self._described_beside else {})

    def for_scene(self, scene: Scene) -> Detector:
        card, fluorescence = self.card, scene.stain == "fluorescence"
        if card.input == "nuclear" and card.reads_hematoxylin and not fluorescence:
            hematoxylin = HematoxylinChannel.fitted_to(scene.samples(), scene.stain)
            return lambda image: self.detect(hematoxylin(image))
        if (card.input == "nuclear") != fluorescence:
            kind = "fluorescence" if card.input == "nuclear" else "brightfield"
            raise InputError(
                f'The model "{card.name}" is for {kind} images, but the stain here is {scene.stain}. '
                "Choose another --model, or correct the stain with --stain."
            )
        if card.input == "rgb" and card.normalisation == "percentile":
            return partial(self._detect, self._input.fitted_to(scene))
        return self.detect

    def detect(self, image: Image) -> Nuclei:
        return self._detect(self._input, image)

    def _detect(self, network_input: NetworkInput, image: Image) -> Nuclei:
        find = partial(self._candidates, network_input)
        return self._decoder.nuclei(self._windows.candidates(image, find) if self._windows else find(image), self.card)

    def _candidates(self, network_input: NetworkInput, image: Image) -> Candidates:
        feed = network_input.feed(image)
        given = f"an input of {list(feed[network_input.name].shape)}"
        try:
            values = [np.asarray(value, np.float32) for value in self._session.run(None, feed)]
        except Exception as error:  # ONNX Runtime's errors share no base class
            raise InputError(
                f'{self._file_name} failed on {given}. If it needs other sizes, set "stride_px" or "window_px". '
                f"ONNX Runtime said: {one_line(error)}"
            ) from error
        arrays = {output.name: value for output, value in zip(self._session.get_outputs(), values, strict=True)}
        outputs = Outputs(arrays, image.shape[0], image.shape[1], network_input.channels_last)
        try:
            return self._decoder.candidates(outputs, self.card)
        except MisfitError as error:
            found = " and ".join(f"{name} {list(array.shape)}" for name, array in arrays.items())
            reason = str(error) or (
                f'does not fit the decoder "{self.card.decoder}": for {given}, expected {self._decoder.expects}, '
                f"but found {found}. Choose another decoder, or export it again"
            )
            raise InputError(f"{self._file_name} {reason}; see docs/own-models.md.") from error


def _digest(path: Path) -> str:
    """PyTorch puts the weights in a second file, unless told not to."""
    weights = path.with_name(f"{path.name}.data")
    return hashlib.sha256(path.read_bytes() + (weights.read_bytes() if weights.is_file() else b"")).hexdigest()
