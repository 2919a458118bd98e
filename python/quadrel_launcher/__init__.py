"""The `quadrel` command. It stands apart from the package, whose import it need not wait for."""

import os
import signal
import sys


def main() -> None:
    site_packages = os.path.dirname(os.path.dirname(__file__))
    # Python ignores these, and the program would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    # The commands for language models come back to this interpreter.
    os.environ.setdefault("QUADREL_PYTHON", sys.executable)
    os.execv(os.path.join(site_packages, "quadrel", "bin", "quadrel"), sys.argv)
