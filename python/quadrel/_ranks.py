from __future__ import annotations

import sys
import traceback
from types import TracebackType

from quadrel import _native


class Ranks:
    """This process's part in a job that mpirun or srun has started.

    Within its `with` block, sessions spread their devices over the job's ranks, and every rank must
    make the same calls with the same inputs. An exception that leaves the block ends every rank. A
    process that no launcher started is rank 0 of 1.
    """

    def __init__(self, timeout: float = 600) -> None:
        self._native = _native.Ranks(timeout)
        self.rank, self.size = self._native.rank(), self._native.size()

    def __enter__(self) -> Ranks:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: TracebackType | None) -> None:
        sys.stdout.flush()
        if error is None or self.size == 1 or (isinstance(error, SystemExit) and not error.code):
            self._native.finish()
        else:
            self._native.fail("".join(traceback.format_exception(error)))
