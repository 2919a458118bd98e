"""What every Python test, and every process that one starts, finds in its environment."""

import os
from pathlib import Path

# No test may depend on what an earlier one compiled, or fill the user's cache.
os.environ["QUADREL_CACHE"] = ""
# pytest's own `pythonpath` does not reach child processes.
os.environ["PYTHONPATH"] = str(Path(__file__).resolve().parents[1] / "build/python")
