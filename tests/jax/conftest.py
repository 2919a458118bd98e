"""These tests run on the device that QUADREL_DEVICE names, and compare with JAX's CPU back end."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[2] / "bench"))
