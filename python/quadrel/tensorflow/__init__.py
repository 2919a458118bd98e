"""TensorFlow's front end: `quadrel.tensorflow.function`. See docs/frameworks.md."""

from quadrel.tensorflow._function import Function, function

__all__ = ["Function", "function"]
