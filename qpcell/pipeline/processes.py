"""Calling functions in other processes, which may crash without taking this one along.

Unlike those of `multiprocessing`, these never import the user's script, so it needs no `__main__` guard. They end
with their parent however it dies, and their log and progress reach it.
"""

import logging
import os
import pickle
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, BinaryIO, Self, TypeVar

import cloudpickle

from qpcell.errors import QpcellError
from qpcell.pipeline.progress import Progress, no_progress

Result = TypeVar("Result")

_START = "import sys; sys.path[:] = sys.argv[1:]; from qpcell.pipeline.processes import serve; serve()"
_ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1", "OPENCV_FOR_THREADS_NUM": "1"}
_GRACE_S = 5


class CrashError(QpcellError):
    """A process died during a call."""


class Processes:
    """Starts a process for each call that finds none idle, and keeps them until the block ends.

    `greeting` is called in each new process first.
    """

    def __init__(self, greeting: Callable[[], None] | None = None) -> None:
        self._greeting = greeting
        self._idle: SimpleQueue[subprocess.Popen[bytes]] = SimpleQueue()
        self._started: list[subprocess.Popen[bytes]] = []

    def call(self, function: Callable[[], Result], progress: Progress = no_progress) -> Result:
        """Return or raise what the function does. `progress` gets what it tells `report_progress`."""
        child: Any = self._take_idle()
        request = cloudpickle.dumps([function] if child or not self._greeting else [self._greeting, function])
        child = child or self._start()
        try:
            pickle.dump(request, child.stdin)
            child.stdin.flush()
            while (message := pickle.load(child.stdout))[0] in ("log", "progress"):
                (progress if message[0] == "progress" else _log)(*message[1:])
        except (EOFError, BrokenPipeError, pickle.UnpicklingError):
            raise CrashError(_obituary(child.wait())) from None
        self._idle.put(child)
        if message[0] == "raise":
            raise message[1]
        return message[1]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for child in self._started:
            with suppress(OSError):
                child.stdin.close()  # type: ignore[union-attr]
        for child in self._started:
            with child, suppress(OSError):
                try:
                    child.wait(_GRACE_S)
                except subprocess.TimeoutExpired:
                    child.kill()

    def _take_idle(self) -> subprocess.Popen[bytes] | None:
        with suppress(Empty):
            while (child := self._idle.get_nowait()).poll() is not None:
                pass
            return child
        return None

    def _start(self) -> subprocess.Popen[bytes]:
        command = [sys.executable, "-c", _START, *map(str, sys.path)]
        child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=_ONE_THREAD | os.environ)
        self._started.append(child)
        return child


def _log(name: str, level: int, text: str) -> None:
    logging.getLogger(name).log(level, "%s", text)


def _obituary(status: int) -> str:
    cause = signal.strsignal(-status) if status < 0 else f"status {status}"
    if cause and cause.startswith("Killed"):
        return "Its process was killed, probably for lack of memory. Try fewer --workers."
    return f"Its process crashed ({cause}). The file may be damaged: copy or export it again."


# The rest runs in the child.

_replies: BinaryIO
_replying = threading.Lock()


def report_progress(stage: str, share: float) -> None:
    _reply("progress", stage, share)


def serve() -> None:
    global _replies
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, which then closes the pipe
    # The pipes are moved aside, so that nothing that a library reads or prints can touch them.
    incoming, _replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    for stream in (0, 1):
        os.dup2(os.open(os.devnull, os.O_RDWR), stream)
    logging.captureWarnings(True)
    logging.getLogger().addHandler(_Forwarder())
    logging.getLogger("qpcell").setLevel(logging.INFO)

    requests: SimpleQueue[bytes | None] = SimpleQueue()
    busy = threading.Event()

    def listen() -> None:
        with suppress(EOFError, pickle.UnpicklingError), incoming:
            while True:
                request = pickle.load(incoming)
                busy.set()
                requests.put(request)
        if busy.is_set():
            os._exit(1)
        requests.put(None)

    threading.Thread(target=listen, daemon=True).start()
    for request in iter(requests.get, None):
        answer = _answer(request)
        busy.clear()
        _reply(*answer)


def _answer(request: bytes) -> tuple[str, Any]:
    try:
        return "return", [function() for function in pickle.loads(request)][-1]
    except QpcellError as error:
        return "raise", type(error)(str(error))
    except Exception as error:  # a library's own kinds of error may not pickle
        failure = RuntimeError(f"{type(error).__name__}: {error}")
        failure.add_note(traceback.format_exc())
        return "raise", failure


def _reply(*message: Any) -> None:
    with _replying:
        try:
            pickle.dump(message, _replies, pickle.HIGHEST_PROTOCOL)
            _replies.flush()
        except OSError:  # the parent has gone
            os._exit(1)


class _Forwarder(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        _reply("log", record.name, record.levelno, record.getMessage())
