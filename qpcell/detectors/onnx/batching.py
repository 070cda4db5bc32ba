"""Giving an accelerator the windows of several threads in one call."""

import threading
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
import onnxruntime

IMAGE_INDEX = "image_index"
"""A network with this output says from which image of a batch each row of its outputs comes."""

# This bounds the device's memory.
_MOST_PIXELS = 8_500_000

# One thread makes every call, which DirectML requires.
_device = ThreadPoolExecutor(1)


class BatchingSession(onnxruntime.InferenceSession):
    """Windows of one shape that arrive while the device is busy go to it together. None waits for a batch to fill."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._waiting: list[tuple[np.ndarray, Future[list[np.ndarray]]]] = []
        self._arriving = threading.Lock()

    def run(self, output_names: None, input_feed: dict[str, np.ndarray]) -> list[np.ndarray]:
        (window,), answer = input_feed.values(), Future[list[np.ndarray]]()
        with self._arriving:
            self._waiting.append((window, answer))
        _device.submit(self._run_oldest)
        return answer.result()

    def _run_oldest(self) -> None:
        (source,), names = self.get_inputs(), [output.name for output in self.get_outputs()]
        with self._arriving:
            if not self._waiting:  # it went with an earlier one
                return
            shape = self._waiting[0][0].shape
            most = _MOST_PIXELS // np.prod(sorted(shape)[2:]) if IMAGE_INDEX in names and source.shape[0] != 1 else 1
            windows, answers = zip(
                *[each for each in self._waiting if each[0].shape == shape][: most or 1], strict=True
            )
            self._waiting = [each for each in self._waiting if each[1] not in answers]
        try:
            outputs = parts = super().run(None, {source.name: np.concatenate(windows)})
            for index, answer in enumerate(answers):
                if len(answers) > 1:
                    own = outputs[names.index(IMAGE_INDEX)] == index
                    parts = [output[own] for output in outputs]
                answer.set_result(parts)
        except Exception as error:  # every thread that waits must hear of it
            for answer in answers:
                if not answer.done():
                    answer.set_exception(error)
