"""These tests run on the device that QUADREL_DEVICE names, and compare with JAX's CPU back end."""

import os
import sys
from pathlib import Path

# No test may depend on what an earlier one compiled, or fill the user's cache.
os.environ["QUADREL_CACHE"] = ""
sys.path.append(str(Path(__file__).resolve().parents[2] / "bench"))
