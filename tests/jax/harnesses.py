"""Compares the device with JAX's CPU back end over JAX's own harnesses, and lists the verdicts.

    python tests/jax/harnesses.py [--page docs/jax-operators.md] [--stride N] [PATTERNS]

QUADREL_DEVICE and QUADREL_TARGET choose the device.
"""

import argparse
import collections
import multiprocessing
import os
import re
import sys
import warnings
from pathlib import Path

import jax
import numpy as np
from jax._src.internal_test_util import test_harnesses

HARNESSES = {harness.fullname: harness for harness in test_harnesses.all_harnesses}
# Relative to the largest of the result's finite values. A half is rounded after each op on the CPU,
# and only after each kernel here.
TOLERANCES = {"bfloat16": 2**-6, "float16": 2**-9, "float32": 2e-5, "float64": 1e-12}
REFUSALS = [
    r"UNIMPLEMENTED: .*?does not support (.*)",
    r"MLIR translation rule for (primitive '\w+') not found",
]
PAGE = """# JAX's operators

Of the harnesses of JAX {} that run on its CPU back end and use no complex numbers, {} match
it on the simulator. The rest are refused, and are below.
`python tests/jax/harnesses.py --page docs/jax-operators.md` writes this page.

Integers and bools must be equal. Floats must agree to 2e-5 in f32, 2⁻⁹ in f16 and 2⁻⁶ in bf16,
relative to their own size plus the result's typical size, and in which of them are not finite.
Failing that, an f32 result may be four times as far from the f64 one as the CPU's is. Equal keys
may be in any order where the op allows that.

| Group | Match | Of | What is lacking |
|---|---|---|---|
"""


def run(harness, arguments, platform):
    device = jax.devices(platform)[0]
    with jax.default_device(device):
        results = jax.tree.leaves(jax.jit(harness.dyn_fun)(*jax.device_put(arguments, device)))
    assert all(result.devices() == {device} for result in results)
    return [
        np.asarray(
            jax.random.key_data(one)
            if jax.dtypes.issubdtype(one.dtype, jax.dtypes.prng_key)
            else one
        )
        for one in results
    ]


def compare(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        if theirs.dtype.name not in TOLERANCES:
            np.testing.assert_array_equal(ours, theirs)
            continue
        tolerance = TOLERANCES[theirs.dtype.name]
        ours, theirs = ours.astype(np.float64), theirs.astype(np.float64)
        finite = np.abs(theirs[np.isfinite(theirs)])
        typical = np.median(finite) if finite.size else 0
        np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance * typical)


def without_order_of_ties(harness, arguments, results):
    """The results in a form that is the same for every order that their op may give equal keys."""
    if harness.group_name == "sort" and not harness.params["is_stable"] and len(results) > 1:
        axis = harness.params["dimension"]
        order = np.lexsort([one.astype(np.float64) for one in reversed(results)], axis)
        keys = results[: harness.params["num_keys"]]
        return keys + [np.take_along_axis(one, order, axis) for one in results]
    if harness.group_name == "approx_top_k":
        values, places = results
        repeats = np.diff(np.sort(places), axis=-1) == 0
        return [values, np.take_along_axis(np.asarray(arguments[0]), places, -1), repeats]
    return results


def judge(harness, arguments, found, expected):
    try:
        compare(*(without_order_of_ties(harness, arguments, one) for one in (found, expected)))
    except AssertionError:
        if any(one.dtype != np.float32 for one in jax.tree.leaves([arguments, found, expected])):
            raise
        # Where the problem is ill-conditioned, the CPU's own rounding is beyond the tolerance too.
        with jax.enable_x64(True):
            exact = run(harness, jax.tree.map(np.float64, arguments), "cpu")
        for ours, theirs, truth in zip(found, expected, exact, strict=True):
            if not np.linalg.norm(ours - truth) <= 4 * np.linalg.norm(theirs - truth):
                raise


def verdict(name):
    """Is "ok", "skipped", "refused: ..." or "WRONG: ..."."""
    harness = HARNESSES[name]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            assert harness.filter("cpu") and "complex" not in str(harness.dtype)
            arguments = harness.dyn_args_maker(np.random.RandomState(0))
            expected = run(harness, arguments, "cpu")
            assert not any(map(np.iscomplexobj, jax.tree.leaves([arguments, expected])))
        except Exception:
            return "skipped"
        try:
            judge(harness, arguments, run(harness, arguments, "quadrel"), expected)
        except Exception as error:
            text = " ".join(str(error).split())
            for pattern in REFUSALS:
                if refusal := re.search(pattern, text):
                    return f"refused: {refusal[1]}"
            return f"WRONG: {type(error).__name__} {text[:500]}"
        finally:
            jax.clear_caches()
    return "ok"


def row(name):
    return name, verdict(name)


def page(rows):
    groups = collections.defaultdict(list)
    for name, found in rows:
        if found != "skipped":
            groups[HARNESSES[name].group_name].append(found)
    lines = []
    for group, found in sorted(groups.items()):
        lacks = {lack for one in found if one != "ok" for lack in one[9:].split(", ")}
        if lacks:
            lines.append(
                f"| `{group}` | {found.count('ok')} | {len(found)} | {', '.join(sorted(lacks))} |\n"
            )
    every = [one for found in groups.values() for one in found]
    share = f"{every.count('ok'):,} of {len(every):,} ({every.count('ok') / len(every):.1%})"
    return PAGE.format(jax.__version__, share) + "".join(lines)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", help="of the harnesses' full names")
    parser.add_argument("--stride", type=int, default=1, help="take every Nth of each group")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--page", type=Path)
    options = parser.parse_args()
    groups = collections.defaultdict(list)
    for name, harness in HARNESSES.items():
        if any(re.match(pattern, name) for pattern in options.patterns or [""]):
            groups[harness.group_name].append(name)
    names = [name for group in groups.values() for name in group[:: options.stride]]
    rows = []
    with multiprocessing.get_context("spawn").Pool(options.jobs) as pool:
        for name, found in pool.imap_unordered(row, names, 4):
            print(name, found, sep=" | ", flush=True)
            rows.append((name, found))
        pool.close()
        pool.join()
    print(dict(collections.Counter(found.partition(":")[0] for _, found in rows)))
    if any(found.startswith("WRONG") for _, found in rows):
        sys.exit("some results are wrong")
    if options.page:
        options.page.write_text(page(rows))


if __name__ == "__main__":
    main()
