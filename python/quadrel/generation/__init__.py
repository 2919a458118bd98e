"""Generating text with a language model. See docs/generation.md."""

from quadrel.generation._generator import Generator, check
from quadrel.generation._report import GenerationReport

__all__ = ["GenerationReport", "Generator", "check"]
