"""Keeps each Peer in a process of its own, so that many compile at once."""

import multiprocessing
import os
import signal
from concurrent.futures import Future, ProcessPoolExecutor
from pathlib import Path
from typing import Any

from measure import Figures
from models import Model
from peers import Peer, share_one_assembler, take_turns_to_tune

_peer: Peer


def processes(count: int) -> ProcessPoolExecutor:
    # Neither CUDA nor OpenMP survives a fork.
    return ProcessPoolExecutor(count, multiprocessing.get_context("spawn"))


def _create(lock: Path, *arguments: Any) -> None:
    global _peer
    share_one_assembler()
    take_turns_to_tune(lock)
    _peer = Peer(*arguments)


def _call(method: str, *arguments: Any) -> Any:
    return getattr(_peer, method)(*arguments)


class Worker:
    def __init__(self, lock: Path, model: Model, batch: int, precision: str) -> None:
        self.process = processes(1)
        self.pid = self.process.submit(os.getpid)
        self.created = self.process.submit(_create, lock, model, batch, precision, "cuda")

    def start(self, method: str, *arguments: Any) -> Future[Any]:
        """Calls a method of the Peer, after those started before."""
        return self.process.submit(_call, method, *arguments)

    def stop(self) -> None:
        """Ends what it is doing. Its calls then fail."""
        os.kill(self.pid.result(), signal.SIGKILL)


def outcome(future: Future[Any]) -> Figures:
    """Waits for a result. One peer's failure does not cost the rest of the run."""
    try:
        return future.result() or {}
    except Exception as error:
        return {"failure": f"{type(error).__name__}: {error}"}
