#!/bin/bash
# Double-click to install or update qpcell, for this user alone. It needs the internet, but no Python and no admin rights.
set -euo pipefail
trap 'echo; echo "The set-up failed: see the lines above. Check the internet connection, and try again."' ERR

source_folder=$(cd "$(dirname "$0")/.." && pwd)
place="$HOME/Library/Application Support/qpcell"
python="$place/environment/bin/python"
if [ ! -f "$source_folder/pyproject.toml" ]; then
    echo "This file must stay in the install folder of the unpacked qpcell download."
    exit 1
fi

# uv fetches a Python of its own and the libraries. The system's certificates get it through a hospital's proxy.
export UV_PYTHON_INSTALL_DIR="$place/python" UV_NO_CACHE=1 UV_SYSTEM_CERTS=1
export UV_PYTHON_PREFERENCE="${UV_PYTHON_PREFERENCE:-only-managed}" PATH="$place/uv:$PATH"
mkdir -p "$place/uv"
if ! command -v uv > /dev/null; then
    processor=$(uname -m)
    curl -fsSL "https://github.com/astral-sh/uv/releases/download/0.14.0/uv-${processor/arm64/aarch64}-apple-darwin.tar.gz" \
        -o "$place/uv.tar.gz"
    tar -xzf "$place/uv.tar.gz" -C "$place/uv" --strip-components 1
    rm "$place/uv.tar.gz"
fi

echo "Installing qpcell. This takes a few minutes."
cd "$source_folder"
[ -x "$python" ] || uv venv --clear --no-project --python "${UV_PYTHON:-3.12}" "$place/environment"
uv pip install --python "$python" --only-binary :all: --no-binary qpcell --reinstall-package qpcell ".[czi,dicom,openslide]"

echo "Trying it out."
mkdir -p "$place/demo"
cd "$place/demo"
"$python" -m qpcell demo
"$python" -m qpcell groovy
echo
echo "qpcell is ready. You can close this window."
