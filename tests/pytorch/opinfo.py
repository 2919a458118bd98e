"""Compares compiled operators with eager over PyTorch's OpInfo database, and lists the verdicts.

    python tests/pytorch/opinfo.py [--page docs/pytorch-operators.md] [NAMES]

Each sample is traced by AOTAutograd, as under torch.compile, with no Dynamo before it: Dynamo would
run in eager whatever it cannot capture, and that would pass.
"""

import argparse
import functools
import multiprocessing
import os
import re
import sys
import warnings
from pathlib import Path

import torch
from torch._functorch.aot_autograd import aot_function
from torch._functorch.compilers import nop
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils import _pytree as pytree

import quadrel
from quadrel.torch._decompositions import decompositions
from quadrel.torch._program import Program

ENTRIES = {
    entry.full_name: entry for entry in op_db if torch.float32 in entry.supported_dtypes("cpu")
}
UNINITIALISED = re.compile("empty|resize")
PAGE = """# PyTorch's operators

Of the entries that take f32 in PyTorch {}'s OpInfo database, {} match eager on
the simulator. Of those with gradients, {} match in those too. The rest are below.
`python tests/pytorch/opinfo.py --page docs/pytorch-operators.md` writes this page, from three
samples of each entry. Random and uninitialised results are compared by type and shape alone.

What PyTorch cannot trace, Dynamo leaves to eager, or refuses under `fullgraph=True`.

| Entry | Forward | Backward |
|---|---|---|
"""


class Untraced(Exception):
    pass


def compiled(function, random, tensors):
    """Notes in `random` whether each graph that runs draws random numbers."""

    def compiler(module, _):
        program = Program(module, {}, set(), set())

        def run(arguments):
            ran.append(program)
            return program(arguments)

        run._boxed_call = True
        return run

    ran = []
    try:
        results = aot_function(function, compiler, decompositions=decompositions())(*tensors)
    except Exception as error:
        try:
            if not ran:
                aot_function(function, nop)(*tensors)
        except Exception:
            raise Untraced from error
        raise
    runners = [one._runner for program in ran for one in program._variants.values()]
    random.extend(runner._is_random for runner in runners if runner is not None)
    return results


def compare(found, expected, is_undefined):
    assert len(found) == len(expected)
    for ours, theirs in zip(found, expected, strict=True):
        if ours is None or theirs is None:
            assert all(one is None or not one.any() for one in (ours, theirs))
        elif is_undefined:
            assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        else:
            inexact = theirs.is_floating_point() or theirs.is_complex()
            size = (
                theirs.detach().cdouble().nan_to_num(0, 0, 0).abs().max().item()
                if inexact and theirs.numel()
                else 0
            )
            torch.testing.assert_close(
                ours, theirs, rtol=1e-4, atol=1e-5 * max(size, 1) * inexact, equal_nan=True
            )


def check_sample(entry, sample, backward):
    leaves, tree = pytree.tree_flatten(((sample.input, *sample.args), sample.kwargs))
    places = [i for i, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor)]

    def function(*tensors):
        given = dict(zip(places, tensors, strict=True))
        args, kwargs = pytree.tree_unflatten(
            [given.get(i, leaf) for i, leaf in enumerate(leaves)], tree
        )
        results = pytree.tree_leaves(entry.op(*args, **kwargs))
        return [result for result in results if isinstance(result, torch.Tensor)]

    def outcome(run, real=torch.float32):
        tensors = [
            leaves[i]
            .detach()
            .clone()
            .to(real if leaves[i].dtype == torch.float32 else leaves[i].dtype)
            .requires_grad_(leaves[i].requires_grad)
            for i in places
        ]
        results = list(run(tensors))
        roots = [result for result in results if result.requires_grad]
        if not (backward and roots):
            return results + tensors
        cotangents = [
            (torch.arange(root.numel(), device=root.device) % 7 - 2.5)
            .reshape(root.shape)
            .to(root.dtype)
            for root in roots
        ]
        inputs = [tensor for tensor in tensors if tensor.requires_grad]
        return list(torch.autograd.grad(roots, inputs, cotangents, allow_unused=True))

    try:
        expected = outcome(lambda tensors: function(*tensors))
    except Exception as error:
        raise Untraced from error
    random = []
    found = outcome(functools.partial(compiled, function, random))
    is_undefined = any(random) or UNINITIALISED.search(entry.full_name)
    try:
        compare(found, expected, is_undefined)
    except AssertionError:
        # Eager's own rounding may be the larger. The types must still be eager's.
        exact = outcome(lambda tensors: function(*tensors), torch.float64)
        compare(
            found,
            [
                one if one is None else one.to(like.dtype)
                for one, like in zip(exact, expected, strict=True)
            ],
            is_undefined,
        )


def verdict(name, backward, samples=3, device="cpu"):
    """Is "ok", "untraced", "refused: ..." or "WRONG: ...". Samples are spread over the list."""
    entry = ENTRIES[name]
    torch.manual_seed(0)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        every = list(entry.sample_inputs(device, torch.float32, requires_grad=backward))
        outcomes = set()
        for sample in every[::-1][:: max(-(-len(every) // samples), 1)]:
            try:
                check_sample(entry, sample, backward)
                outcomes.add("ok")
            except Untraced:
                outcomes.add("untraced")
            except quadrel.Unsupported as error:
                outcomes.add("refused: " + re.split(r"[,:]", str(error))[0])
            except Exception as error:
                return f"WRONG: {type(error).__name__} {' '.join(str(error).split())[:300]}"
    return max(outcomes or {"untraced"}, key=lambda one: (one.startswith("refused"), one == "ok"))


def verdicts(name, samples, device):
    entry = ENTRIES[name]
    has_gradient = entry.supports_autograd and torch.float32 in entry.supported_backward_dtypes(
        "cpu"
    )
    return (
        name,
        verdict(name, False, samples, device),
        verdict(name, True, samples, device) if has_gradient else None,
    )


def page(rows):
    def cell(found):
        return {"ok": "yes", "untraced": "PyTorch cannot trace it", None: ""}.get(found) or (
            f"no `{found[9:]}`" if found else ""
        )

    def share(column):
        judged = [row[column] for row in rows if row[column]]
        return f"{judged.count('ok')} of {len(judged)} ({judged.count('ok') / len(judged):.0%})"

    lacking = [
        f"| `{name}` | {cell(ahead)} | {cell(back)} |"
        for name, ahead, back in rows
        if {ahead, back} - {"ok", None}
    ]
    release = torch.__version__.partition("+")[0]
    return PAGE.format(release, share(1), share(2)) + "".join(f"{line}\n" for line in lacking)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="patterns")
    parser.add_argument("--samples", type=int, default=3)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--page", type=Path)
    options = parser.parse_args()
    names = [
        name for name in ENTRIES if any(re.fullmatch(one, name) for one in options.names or [".*"])
    ]
    rows = []
    with multiprocessing.get_context("spawn").Pool(
        options.jobs, torch.set_num_threads, [1]
    ) as pool:
        for row in pool.imap_unordered(
            functools.partial(verdicts, samples=options.samples, device=options.device), names
        ):
            print(*row, sep=" | ", flush=True)
            rows.append(row)
    if any("WRONG" in str(row) for row in rows):
        sys.exit("some results are wrong")
    if options.page:
        options.page.write_text(page(sorted(rows)))


if __name__ == "__main__":
    main()
