"""Several detectors as one: their union, or their vote."""

import math
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from functools import partial
from typing import Any

import cv2
import numpy as np
import shapely

from qpcell.detectors.detector import Detector, Image, Model, Nuclei, Scene
from qpcell.detectors.duplicates import near_pairs
from qpcell.objects.geometry import Geometries

# Detections further apart are never one nucleus, so a vote needs no more context than twice this.
_FURTHEST_UM = 8.0


class Combination:
    """Keeps the nuclei that at least `votes` members find, each as the first of those members outlined it.

    Two members have found the same nucleus if the centres are closer than the larger one's radius.
    The confidence is the share of the members that found it.
    """

    def __init__(self, members: Sequence[Model], votes: int) -> None:
        self._members, self._votes = members, votes
        self.pixel_size_um = min(member.pixel_size_um for member in members)
        # With simple ratios, each member's pixels lie on one grid for the whole slide.
        self._downsamples = [Fraction(each.pixel_size_um / self.pixel_size_um).limit_denominator(4) for each in members]
        scaled = list(zip(members, self._downsamples, strict=True))
        self.stride_px = math.lcm(*((member.stride_px * downsample).numerator for member, downsample in scaled))
        context_px = max(member.halo_px * downsample for member, downsample in scaled)
        self.halo_px = math.ceil(context_px + 2 * _FURTHEST_UM / self.pixel_size_um)
        self.overlap_px = max(round(member.overlap_px * downsample) for member, downsample in scaled)
        self.classes = members[0].classes if len({member.classes for member in members}) == 1 else ()

    def describe(self) -> dict[str, Any]:
        members = [member.describe() for member in self._members]
        name = "+".join(member["name"] for member in members) + (f"@{self._votes}" if self._votes > 1 else "")
        return {"name": name, "votes": self._votes, "members": members}

    def for_scene(self, scene: Scene) -> Detector:
        detectors = [self._adapted(*each, scene) for each in zip(self._members, self._downsamples, strict=True)]
        furthest_px = _FURTHEST_UM / scene.pixel_size_um  # the scene itself does not pickle
        return lambda image: self._agreed([detect(image) for detect in detectors], furthest_px)

    def _agreed(self, found: list[Nuclei], furthest_px: float) -> Nuclei:
        member = np.repeat(np.arange(len(found)), [len(nuclei) for nuclei in found])
        outlines = Geometries.concat([nuclei.outlines for nuclei in found])
        centres = np.concatenate([nuclei.centres_px for nuclei in found])
        radius = np.sqrt(shapely.area(outlines.to_shapely()) / np.pi)
        first, second = near_pairs(centres, furthest_px)
        same = np.hypot(*(centres[first] - centres[second]).T) < np.maximum(radius[first], radius[second])
        same &= member[first] != member[second]
        first, second = first[same], second[same]

        found_by = member[:, None] == np.arange(len(found))
        found_by[first, member[second]] = found_by[second, member[first]] = True
        votes = found_by.sum(axis=1)
        kept = votes >= self._votes
        kept[second[kept[first]]] = False
        codes = [nuclei.class_codes for nuclei in found if nuclei.class_codes is not None]
        return Nuclei(outlines, centres, votes / len(found), np.concatenate(codes) if self.classes else None)[kept]

    def _adapted(self, member: Model, downsample: Fraction, scene: Scene) -> Detector:
        """Return a detector that takes and gives the combination's pixels, but works at the member's scale."""
        factor, shrink = float(downsample), partial(_shrunk, downsample=downsample)
        detector = member.for_scene(
            replace(scene, pixel_size_um=scene.pixel_size_um * factor, samples=lambda: [*map(shrink, scene.samples())])
        )
        spare = self.overlap_px - round(member.overlap_px * downsample)

        def detect(image: Image) -> Nuclei:
            found = detector(shrink(image[spare : image.shape[0] - spare, spare : image.shape[1] - spare]))
            outlines = found.outlines.moved(factor, spare)
            return replace(found, outlines=outlines, centres_px=found.centres_px * factor + spare)

        return detect


def _shrunk(image: Image, downsample: Fraction) -> Image:
    height, width = (max(round(side / downsample), 1) for side in image.shape[:2])
    shrunk = cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA)
    return np.asarray(shrunk, np.uint8).reshape(height, width, -1)
