import json
import os
import subprocess

import pytest
import small_models


class Command:
    """Runs the quadrel command in a scratch folder, with every GPU hidden."""

    def __init__(self, folder):
        self.folder = folder
        self.environment = {**os.environ, "CUDA_VISIBLE_DEVICES": ""}

    def __call__(self, *arguments, status=0):
        result = subprocess.run(
            [small_models.BUILD / "bin/quadrel", *map(str, arguments)],
            cwd=self.folder,
            env=self.environment,
            capture_output=True,
            text=True,
            errors="replace",
        )
        assert result.returncode == status, result.stderr
        return result

    def json(self, *arguments, status=0):
        return json.loads(self(*arguments, "--json", "-", status=status).stdout)

    def error(self, status, *arguments):
        """The one line that a failure prints."""
        lines = self(*arguments, status=status).stderr.splitlines()
        errors = [line for line in lines if "seeded values" not in line]
        assert len(errors) == 1, lines
        assert errors[0].startswith("quadrel: error: ")
        return errors[0]


@pytest.fixture
def command(tmp_path):
    return Command(tmp_path)


@pytest.fixture(params=["sim", "cuda"])
def device(request):
    import quadrel

    if request.param == "cuda" and quadrel.get_device() != "GPU":
        pytest.skip("there is no GPU")
    return request.param


@pytest.fixture
def mlp(tmp_path):
    return small_models.save(small_models.perceptron(), tmp_path / "mlp.onnx")


@pytest.fixture
def tiny_chip(tmp_path):
    """A target of 256 KiB in all."""
    path = tmp_path / "tiny.json"
    path.write_text('{"base": "gc200", "tiles": 4, "tile_bytes": 65536}')
    return path
