"""Find and measure every cell on a pathology slide, and hand the result to QuPath."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from qpcell.errors import InputError, MissingExtraError, OutputError, QpcellError, UsageError
from qpcell.version import __version__

if TYPE_CHECKING:
    from qpcell.assays.her2.assay import her2 as her2
    from qpcell.assays.ihc.assay import ihc as ihc
    from qpcell.assays.mitoses.assay import mitoses as mitoses
    from qpcell.assays.ploidy.assay import ploidy as ploidy
    from qpcell.assays.qc.assay import qc as qc
    from qpcell.batches.batch import batch as batch
    from qpcell.detectors.listing import list_models as list_models
    from qpcell.evaluation.comparison import compare as compare
    from qpcell.evaluation.manual import agreement as agreement
    from qpcell.evaluation.reference import consensus as consensus
    from qpcell.evaluation.scoring import evaluate as evaluate
    from qpcell.objects.collection import Objects as Objects
    from qpcell.objects.reading import read_objects as read_objects
    from qpcell.pipeline.detection import detect as detect
    from qpcell.pipeline.options import Options as Options
    from qpcell.report.overlay import overlay as overlay
    from qpcell.report.pages import write_report as write_report
    from qpcell.slides.opening import open_slide as open_slide
    from qpcell.slides.slide import Slide as Slide
    from qpcell.stains.normalisation import normalise_stains as normalise_stains
    from qpcell.training import train as train

# Loaded on first use, so that the command starts at once.
_HOMES = {
    "Objects": "objects.collection",
    "Options": "pipeline.options",
    "Slide": "slides.slide",
    "agreement": "evaluation.manual",
    "batch": "batches.batch",
    "compare": "evaluation.comparison",
    "consensus": "evaluation.reference",
    "detect": "pipeline.detection",
    "evaluate": "evaluation.scoring",
    "her2": "assays.her2.assay",
    "ihc": "assays.ihc.assay",
    "list_models": "detectors.listing",
    "mitoses": "assays.mitoses.assay",
    "normalise_stains": "stains.normalisation",
    "open_slide": "slides.opening",
    "overlay": "report.overlay",
    "qc": "assays.qc.assay",
    "ploidy": "assays.ploidy.assay",
    "read_objects": "objects.reading",
    "train": "training",
    "write_report": "report.pages",
}

__all__ = ["InputError", "MissingExtraError", "OutputError", "QpcellError", "UsageError", "__version__"]
__all__ += list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'qpcell' has no attribute {name!r}")
    return getattr(import_module(f"qpcell.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
