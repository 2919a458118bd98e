"""The cases of ONNX's backend suite that do not pass, each with its reason. This only shrinks."""

import re
from importlib.metadata import version

# By what the message of the Unsupported error names.
REFUSALS = {
    r"the type string|TfIdfVectorizer": "Refused: strings and text",
    r"ImageDecoder": "Refused: image decoding",
}

# By the name of the case.
MISMATCHES = {
    r"bernoulli.*|training_dropout(_default)?(_mask)?": "They expect NumPy's random stream",
    r"logsoftmax_small_log_probability_.*_expanded.*": (
        "They spell out `log(sum(exp(x)))`, which rounds to 0, and expect what `log1p` gives"
    ),
    r"dft_inverse(_opset19)?": (
        "They expect NumPy's rounding error, 1.9e-7, where the exact result is 0"
    ),
    r"attention_4d_causal_fp16_expanded": (
        "It allows one unit in the last place, from a softmax that rounds each step to f16"
    ),
    r"averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": (
        "It counts what overhangs the padding; PyTorch and ONNX Runtime do not, nor does Quadrel"
    ),
    r"loop16_seq_none": "The suite's own comparison fails on a scalar in a sequence",
}


def is_older(package: str, than: tuple[int, int]) -> bool:
    return tuple(map(int, version(package).split(".")[:2])) < than


# The suite works its expected values out when it loads, with the packages that are installed.
if is_older("onnx", (1, 24)):
    MISMATCHES[r"maxunpool_export_with_output_shape|resize_downsample_scales_.*_align_corners"] = (
        "ONNX 1.24 corrected their expected values"
    )
if is_older("ml_dtypes", (0, 7)):
    MISMATCHES[r"cast(like)?_FLOAT(16)?_to_U?INT[24](_expanded)?"] = (
        "Out of range, the result is undefined: ml_dtypes wraps before 0.7, and gives 0 since"
    )


def reason_for_refusal(message: str) -> str | None:
    return next((why for cause, why in REFUSALS.items() if re.search(cause, message)), None)


def reason_for_mismatch(name: str) -> str | None:
    return next(
        (why for case, why in MISMATCHES.items() if re.fullmatch(f"test_({case})", name)), None
    )
