"""The thread behind `InferenceSession.run_async`."""

import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeAlias

Callback: TypeAlias = Callable[[list[Any], Any, str], object]
"""Takes the outputs, the caller's own value, and an error's message or an empty string."""


def _finish(run: Callable[[], list[Any]], callback: Callback, user_data: Any) -> None:
    try:
        outputs, message = run(), ""
    except Exception as error:
        outputs, message = [], str(error) or type(error).__name__
    try:
        callback(outputs, user_data, message)
    except Exception as error:
        # Nothing waits on this thread, so the error would otherwise go unseen.
        sys.excepthook(type(error), error, error.__traceback__)


class BackgroundRuns:
    """Does runs one at a time and in the order given, as a session with state needs them."""

    def __init__(self) -> None:
        # By process, since a forked child does not have its parent's thread.
        self._executors: dict[int, ThreadPoolExecutor] = {}

    def add(self, run: Callable[[], list[Any]], callback: Callback, user_data: Any) -> None:
        if os.getpid() not in self._executors:
            self._executors.setdefault(os.getpid(), ThreadPoolExecutor(1, "quadrel"))
        self._executors[os.getpid()].submit(_finish, run, callback, user_data)
