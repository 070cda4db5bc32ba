"""One Groovy process that runs the import script again and again, since starting Java is slow."""

import json
import os
import re
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

HERE = Path(__file__).parent
SCRIPT = HERE.parents[1] / "groovy" / "qpcell_import.groovy"
JARS = [Path(os.environ.get("QPCELL_JARS", "/usr/share/java"), name) for name in ("gson.jar", "jts-core.jar")]
CLASSPATH = [HERE / "stand_in", *JARS]
HEAP_MB = 160


def missing_tool():
    """Say what this machine lacks to run the script, if anything."""
    if absent := [jar.name for jar in JARS if not jar.exists()]:
        return f"needs {' and '.join(absent)}: set QPCELL_JARS to their folder"
    groovy = shutil.which("groovy")
    banner = subprocess.run([groovy, "--version"], capture_output=True, text=True).stdout if groovy else ""
    version = re.search(r"Groovy Version: (\d+)", banner)
    return None if version and int(version[1]) >= 4 else "needs Groovy 4 or later on PATH"


def image(name="slide.svs", width=1000, height=800, args=(), transform=None, version="0.7.0"):
    """Describe an image as QuPath has opened it."""
    uri = f"file:/slides/{name}"
    builder = {"builderType": "uri", "uri": uri, "args": list(args)}
    builder = {"builderType": transform, "builder": builder} if transform else builder
    return {"uri": uri, "width": width, "height": height, "builder": builder, "version": version}


IMAGE = image()


@contextmanager
def started():
    """Yield a function that runs the script with its arguments.

    `objects` are the features that the image starts with; None keeps what the last run left.
    `window` holds the user's answers, `chooses` and `confirms`; None is the command line.
    """
    command = [shutil.which("groovy"), "-cp", os.pathsep.join(map(str, CLASSPATH)), HERE / "driver.groovy", SCRIPT]
    environment = os.environ | {"JAVA_OPTS": f"-Xmx{HEAP_MB}m -XX:+UseSerialGC -XX:TieredStopAtLevel=1"}
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, encoding="utf-8", env=environment) as process:

        def run(*args, on=IMAGE, objects=(), window=None):
            request = {"args": [str(arg) for arg in args], "image": on, "objects": objects, "window": window}
            process.stdin.write(json.dumps(request) + "\n")
            process.stdin.flush()
            answer = process.stdout.readline()
            assert answer, "Groovy stopped: see its standard error"
            return json.loads(answer, object_hook=lambda members: SimpleNamespace(**members))

        yield run
