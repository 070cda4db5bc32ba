"""Models that find mitotic figures, and their work on one tile."""

from dataclasses import dataclass, replace

import cv2
import msgspec
import numpy as np
from numpy.typing import NDArray

from qpcell.detectors.catalogue import MODELS_FOLDER
from qpcell.detectors.detector import Detector, Image, Nuclei, Scene
from qpcell.detectors.onnx.model import OnnxModel
from qpcell.measure.texture import FEATURES, patch_features
from qpcell.objects.classification import Classification
from qpcell.objects.table import ObjectTable, ObjectType
from qpcell.pipeline.ids import cell_ids
from qpcell.pipeline.plan import Box
from qpcell.pipeline.tile import CellFinder
from qpcell.stains.normalisation import Colours

BUNDLED = MODELS_FOLDER / "mitoses" / "cascade.onnx"
MITOSIS = Classification.named("Mitosis", (0, 230, 118))
NOT_MITOSIS = Classification.named("Not mitosis", (128, 128, 128))
PROBABILITY, ATYPICAL = "Probability", "Atypical"
MODEL_CLASSES = ("Mitosis", "Mitosis: Atypical")
"""A model's card names the first, or both."""

STEPS_KEY = "study_steps"
_FEATURE_PATCH_PX = 48


class StudySteps(msgspec.Struct, frozen=True):
    """What the published method does around its network. A card holds it as JSON, in `training[STEPS_KEY]`."""

    reference: Colours
    weights: list[float]
    """Of a linear discriminant on the features, whose log odds are added to the network's. 0 for those not selected."""
    bias: float

    def prepared(self, colours: Colours, image: Image) -> Image:
        return np.asarray(cv2.medianBlur(colours.changed_to(self.reference, image), 3), np.uint8)

    @staticmethod
    def features(prepared: Image, centres_px: NDArray[np.floating]) -> NDArray[np.float64]:
        size = _FEATURE_PATCH_PX, _FEATURE_PATCH_PX
        patches = (np.asarray(cv2.getRectSubPix(prepared, size, xy), np.uint8) for xy in np.floor(centres_px) - 0.5)
        return np.array([patch_features(patch) for patch in patches]).reshape(-1, FEATURES)


@dataclass(frozen=True, eq=False)
class _StudyDetector:
    network: Detector
    steps: StudySteps
    colours: Colours

    def __call__(self, image: Image) -> Nuclei:
        image = self.steps.prepared(self.colours, image)
        found = self.network(image)
        evidence = self.steps.features(image, found.centres_px) @ self.steps.weights + self.steps.bias
        logits = 2 * np.arctanh((2 * found.confidence - 1).clip(-0.9999, 0.9999)) + evidence
        return replace(found, confidence=0.5 + 0.5 * np.tanh(logits / 2))


class MitosisModel(OnnxModel):
    """Its card's threshold is the least probability that is worth a person's look."""

    def for_scene(self, scene: Scene) -> Detector:
        network = super().for_scene(scene)
        if STEPS_KEY not in self.card.training or not scene.samples():
            return network
        steps = msgspec.json.decode(str(self.card.training[STEPS_KEY]), type=StudySteps)
        pixels = np.concatenate([field.reshape(-1, 3) for field in scene.samples()])
        return _StudyDetector(network, steps, Colours.of(pixels, steps.reference.method))


@dataclass(frozen=True, eq=False)
class FigureFinder(CellFinder):
    threshold: float

    def __call__(self, core: Box) -> ObjectTable:
        """Return the candidates in the core. Those below the threshold are `NOT_MITOSIS`."""
        found, slide = self._detect(self.window(core)), self.survey.view.slide
        found = found[core.holds(found.centres_px)]
        probability = found.confidence.astype(float).round(3)
        measurements = {PROBABILITY: probability}
        if self.survey.model.classes == MODEL_CLASSES:
            measurements[ATYPICAL] = np.asarray(found.class_codes, float)
        table = ObjectTable.of(
            self._on_slide(found.outlines),
            object_type=ObjectType.DETECTION,
            ids=cell_ids(self.run_key, found.centres_px),
            classes=(MITOSIS, NOT_MITOSIS),
            class_codes=probability < self.threshold,
            plane=(-1, slide.z, slide.t),
            measurements=measurements,
        )
        if self.regions is None:
            return table
        inside, region_codes = self.regions.locate(table.geometry.centroids())
        return replace(table, regions=self.regions.names, region_codes=region_codes)[inside]
