"""Finds the model, and its tokenizer, that a user names."""

import importlib
import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from quadrel._errors import InputError, Unsupported
from quadrel.generation._decoder import Decoder
from quadrel.generation._onnx import OnnxDecoder, model_in

_WEIGHTS = ("*.safetensors", "pytorch_model*.bin")


def _library(name: str, purpose: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise Unsupported(
            f"{purpose} needs {error.name or name}: pip install 'quadrel[generation]'"
        ) from None


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]


@dataclass(frozen=True)
class Source:
    decoder: Decoder
    # The hub name or the folder of its tokenizer, if there is one.
    home: str | None

    def tokenizer(self) -> Any:
        advice = "give token ids, or pass one as `tokenizer`"
        if not self.home:
            raise InputError(f"the model comes with no tokenizer; {advice}")
        tokenizers = _library("transformers", "a tokenizer").AutoTokenizer
        try:
            tokenizer = tokenizers.from_pretrained(self.home, trust_remote_code=False)
        except Exception as error:
            raise InputError(
                f"cannot load a tokenizer from {self.home} ({_first_line(error)}); {advice}"
            ) from error
        # From a configuration alone, the library makes one of nothing but special tokens.
        if len(tokenizer) <= len(tokenizer.all_special_ids) + 1:
            raise InputError(f"{self.home} has no tokenizer; {advice}")
        return tokenizer


def _onnx_file(path: Path) -> Path | None:
    if path.is_dir():
        return None if any(any(path.glob(one)) for one in _WEIGHTS) else model_in(path)
    return path if path.suffix.lower() in (".onnx", ".qdx") else None


def _from_transformers(model: Any, needs_weights: bool) -> Any:
    torch = _library("torch", "a model that is not ONNX")
    transformers = _library("transformers", "a model that is not ONNX")
    models = transformers.AutoModelForCausalLM
    is_config = isinstance(model, transformers.PretrainedConfig)
    if needs_weights and (is_config or os.path.isfile(model)):
        raise InputError(
            "a configuration has no weights, so only check takes it; "
            "name the model's folder, or its name on the hub"
        )
    try:
        if needs_weights:
            loaded, found = models.from_pretrained(
                model, dtype="auto", trust_remote_code=False, output_loading_info=True
            )
            if missing := sorted(found["missing_keys"]):
                raise ValueError(f"it lacks {len(missing)} weights, such as {missing[0]}")
            return loaded
        configs = transformers.AutoConfig
        config = model if is_config else configs.from_pretrained(model, trust_remote_code=False)
        with torch.device("meta"):
            return models.from_config(config, dtype=config.dtype or torch.float32)
    except (MemoryError, Unsupported):
        raise
    except Exception as error:
        name = type(model).__name__ if is_config else model
        raise InputError(
            f"cannot load a language model from {name}: {_first_line(error)}"
        ) from error


def open_source(model: Any, options: Mapping[str, Any], needs_weights: bool) -> Source:
    if isinstance(model, str | os.PathLike):
        model = os.fspath(model)
        if file := _onnx_file(Path(model)):
            decoder = OnnxDecoder(file)
            return Source(decoder, str(decoder.folder))
        if not os.path.exists(model) and (model.endswith(".json") or model.startswith((".", "/"))):
            raise InputError(f"there is no file or folder {model}")
    elif isinstance(model, bytes | bytearray | memoryview) or hasattr(model, "SerializeToString"):
        return Source(OnnxDecoder(model), None)

    transformers = sys.modules.get("transformers")
    if isinstance(model, str) or (
        transformers and isinstance(model, transformers.PretrainedConfig)
    ):
        model = _from_transformers(model, needs_weights)
    if not (hasattr(model, "get_input_embeddings") and hasattr(model, "generate")):
        raise InputError(
            "a language model is a name on the hub, a folder, an ONNX decoder or a model of "
            f"transformers that can generate, not {type(model).__name__}"
        )
    if needs_weights and any(one.is_meta for one in model.parameters()):
        raise InputError("a model on the meta device has no weights, so only check takes it")
    from quadrel.generation._torch import TorchDecoder

    return Source(TorchDecoder(model, options), model.name_or_path)
