"""One Groovy process that runs the scripts again and again, since starting Java is slow."""

import json
import os
import re
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

from qpcell.scripts import joined_scripts

HERE = Path(__file__).parent
JARS = [Path(os.environ.get("QPCELL_JARS", "/usr/share/java"), name) for name in ("gson.jar", "jts-core.jar")]
CLASSPATH = [HERE / "stand_in", *JARS]
HEAP_MB = 160


def missing_tool():
    """Say what this machine lacks to run the scripts, if anything."""
    if absent := [jar.name for jar in JARS if not jar.exists()]:
        return f"needs {' and '.join(absent)}: set QPCELL_JARS to their folder"
    groovy = shutil.which("groovy")
    banner = subprocess.run([groovy, "--version"], capture_output=True, text=True).stdout if groovy else ""
    version = re.search(r"Groovy Version: (\d+)", banner)
    return None if version and int(version[1]) >= 4 else "needs Groovy 4 or later on PATH"


def image(name="slide.svs", width=1000, height=800, args=(), transform=None, version="0.7.0", **more):
    """Describe an image as QuPath has opened it. `pixels` names a PNG of what it shows."""
    uri = name.as_uri() if isinstance(name, Path) else f"file:/slides/{name}"
    builder = {"builderType": "uri", "uri": uri, "args": list(args)}
    builder = {"builderType": transform, "builder": builder} if transform else builder
    facts = {"uri": uri, "width": width, "height": height, "builder": builder, "version": version}
    return facts | {"planes": 2, "type": "UNSET"} | more


IMAGE = image()


@contextmanager
def started(folder):
    """Yield a function that runs one of the scripts, as they are installed, with its arguments.

    `objects` are the features that the image starts with. None keeps what the last run left, with the user's `edits`
    and newly `drawn` features, saved and opened again.
    `window` holds what the user does (see the stand-ins of QuPath's dialogs); None is the command line.
    """
    for name, text in joined_scripts(HERE.parents[1] / "groovy").items():
        (folder / name).write_bytes(text)
    command = [shutil.which("groovy"), "-cp", os.pathsep.join(map(str, CLASSPATH)), HERE / "driver.groovy", folder]
    options = f"-Xmx{HEAP_MB}m -XX:+UseSerialGC -XX:TieredStopAtLevel=1 -Djava.awt.headless=true"
    environment = os.environ | {"JAVA_OPTS": options, "LC_ALL": "C.UTF-8"}
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, encoding="utf-8", env=environment) as process:

        def run(script, *args, on=IMAGE, objects=(), **more):
            request = {"script": script, "args": args, "image": on, "objects": objects, "selected": []} | more
            process.stdin.write(json.dumps(request, default=str) + "\n")
            process.stdin.flush()
            answer = process.stdout.readline()
            assert answer, "Groovy stopped: see its standard error"
            return json.loads(answer, object_hook=lambda members: SimpleNamespace(**members))

        yield run
