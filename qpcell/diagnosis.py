"""What this installation can do. Each part is really loaded, and one that fails does not hide the others."""

import platform
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module, metadata
from pathlib import Path
from typing import Any, Literal, NamedTuple

from qpcell.errors import QpcellError
from qpcell.extras import how_to_install
from qpcell.version import __version__

_LIBRARIES = ("numpy", "onnxruntime", "cv2", "shapely", "scipy", "skimage", "tifffile", "imagecodecs", "zarr")
_EXTRAS = {
    "Readers": [
        ("DICOM", "pydicom", "dicom"),
        ("CZI", "pylibCZIrw.czi", "czi"),
        ("MIRAX and others, by OpenSlide", "openslide", "openslide"),
        ("Huge PNG and JPEG", "pyvips", "huge"),
        ("OME-Zarr at a URL", "fsspec", "remote"),
    ],
    "Extras": [
        ("Parquet and data frames", "pyarrow", "tables"),
        ("Dask clusters", "distributed", "cluster"),
    ],
}
_REINSTALL = "In the qpcell folder, run: pip install --force-reinstall ."


class Finding(NamedTuple):
    section: str
    name: str
    status: Literal["ok", "absent", "broken"]
    """What is absent is optional."""
    detail: str


def doctor() -> list[Finding]:
    """Check the versions, devices, readers and models of this installation. It makes no network call."""
    findings = [
        Finding("Versions", "qpcell", "ok", __version__),
        Finding("Versions", "Python", "ok", f"{platform.python_version()} on {platform.platform()}"),
        *(_tried("Versions", name, partial(_version, name), "broken", _REINSTALL) for name in _LIBRARIES),
    ]
    if all(finding.status == "ok" for finding in findings):
        findings += _networks()
    findings.append(Finding("Readers", "TIFF, SVS, NDPI, Zarr, PNG, JPEG", "ok", "built in"))
    for section, extras in _EXTRAS.items():
        for name, module, extra in extras:
            findings.append(_tried(section, name, partial(_version, module), "absent", how_to_install(extra)))
    # PyTorch takes seconds to load.
    findings.append(_tried("Extras", "Training", partial(metadata.version, "torch"), "absent", how_to_install("train")))
    return findings


def _networks() -> Iterator[Finding]:
    from qpcell.detectors.catalogue import CLASSICAL, MODELS_FOLDER
    from qpcell.detectors.onnx.session import ACCELERATORS, start_session
    from qpcell.pipeline.workers import default_workers, usable_cores, usable_memory_bytes

    default_model = MODELS_FOLDER / "brightfield.onnx"

    def provider(path: Path, device: Any) -> str:
        return start_session(path, "The model", device).get_providers()[0]

    machine = f"{usable_cores()} cores and {usable_memory_bytes() / 1e9:.1f} GB usable: {default_workers()} workers"
    yield Finding("Devices", "cpu", "ok", f"CPUExecutionProvider, {machine}")
    for device in ACCELERATORS:
        yield _tried("Devices", device, partial(provider, default_model, device), "absent", "")
    for path in sorted({*MODELS_FOLDER.rglob("*.onnx"), default_model}):
        name = path.relative_to(MODELS_FOLDER).with_suffix("").as_posix()
        finding = _tried("Models", name, partial(provider, path, "cpu"), "broken", _REINSTALL)
        yield finding._replace(detail=f"{path.stat().st_size / 1e6:.1f} MB") if finding.status == "ok" else finding
    yield Finding("Models", "classical", "ok", ", ".join(CLASSICAL))


def _tried(
    section: str, name: str, check: Callable[[], str], otherwise: Literal["absent", "broken"], remedy: str
) -> Finding:
    try:
        return Finding(section, name, "ok", check())
    except Exception as error:  # a library that does not load may raise anything
        plain = isinstance(error, QpcellError)
        cause = "" if isinstance(error, ModuleNotFoundError) else " ".join(str(error).split()) + ("" if plain else ".")
        return Finding(section, name, otherwise, f"{cause} {remedy}".strip())


def _version(module: str) -> str:
    return str(getattr(import_module(module), "__version__", "installed"))
