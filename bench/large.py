"""Models larger than a chip: what streaming and sharding cost, each beside its target.

It needs the onnx package and a built checkout, and exits with 1 if a target is missed.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator

import onnx
from accuracy import graphs
from figures import ROOT, Figure, print_figures, quadrel
from onnx import helper


def transformer(preset: str, *flags: str) -> str:
    script = ROOT / "examples" / "transformer" / "write_model.py"
    subprocess.run([sys.executable, script, preset, "m.onnx", *flags], check=True, stdout=2)
    return "m.onnx"


def dims(**sizes: int) -> list[str]:
    return [f"--dim={name}={size}" for name, size in sizes.items()]


def bert_large(batch: int) -> str:
    onnx.save(graphs.bert(graphs.Graph("f16"), batch, layers=24, width=1024), "m.onnx")
    return "m.onnx"


def noise(side: int, *nodes: onnx.NodeProto) -> str:
    source = helper.make_node("RandomNormal", [], ["x"], shape=[side, side])
    result = helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, [1, 1])
    graph = helper.make_graph([source, *nodes], "noise", [], [result])
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)]), "m.onnx")
    return "m.onnx"


def overlap() -> Iterator[Figure]:
    target = quadrel("targets", "gc200")[0]
    for batch in (1, 64, 128):
        report = quadrel("check", bert_large(batch), "--streaming", "all")[0]
        cycles = report["cycles"]
        moving = report["memory"]["streamed_bytes"] / target["streaming_bytes_per_second"]
        working = (cycles["total"] - cycles["streaming"]) / target["clock_hz"]
        bound = "transfers" if moving > working else "compute"
        name = f"BERT-large at batch {batch}, all weights streamed: time over that of its {bound}"
        yield Figure(name, report["latency_s"] / max(moving, working), most=1.15)


def pipeline() -> Iterator[Figure]:
    for batch in (1, 16):
        flags = ["check", bert_large(batch), "--streaming", "off", "--partials", "f16"]
        one = quadrel(*flags)[0]
        stages = ["--devices", "4", "--shard", "pipeline", "--objective", "throughput"]
        four = quadrel(*flags, *stages)[0]
        name = f"BERT-large at batch {batch}: throughput of four stages over one chip's"
        yield Figure(name, four["runs_per_s"] / one["runs_per_s"], least=3.2)


def llama() -> Iterator[Figure]:
    flags = ["check", transformer("llama3-8b", "--past"), "--target", "pod16"]
    flags += ["--state", "present.*=past.*"]
    prefill = quadrel(*flags, *dims(batch=1, past=0, tokens=2048, total=2048))[0]
    yield Figure("Llama 3 8B on pod16: seconds to prefill 2048 tokens", prefill["latency_s"])
    decode = quadrel(*flags, *dims(batch=1, past=2047, tokens=1, total=2048))[0]
    yield Figure("Llama 3 8B on pod16: tokens a second after those", decode["runs_per_s"])


def gpt3() -> Iterator[Figure]:
    flags = ["--target", "pod256", *dims(batch=1, tokens=2048)]
    report, seconds, memory = quadrel("check", transformer("gpt3-175b"), *flags)
    yield Figure(
        "GPT-3 on pod256: GB in Streaming Memory", report["memory"]["streaming_bytes"] / 1e9
    )
    yield Figure("GPT-3 on pod256: seconds for 2048 tokens", report["latency_s"])
    yield Figure("GPT-3 on pod256: seconds to check", seconds, most=60)
    yield Figure("GPT-3 on pod256: GB to check", memory, most=4)


def intermediates() -> Iterator[Figure]:
    model = noise(50000, helper.make_node("ReduceSum", ["x"], ["y"]))
    memory = quadrel("run", model, "--target", "m2000")[2]
    yield Figure("The sum of 10 GB of noise on m2000: GB to simulate", memory, most=5)
    model = noise(
        22400,
        helper.make_node("ReduceMax", ["x"], ["most"]),
        helper.make_node("Sub", ["x", "most"], ["below"]),
        helper.make_node("ReduceSum", ["below"], ["y"]),
    )
    spilled = quadrel("run", model)[0]["memory"]["streaming_bytes"]
    yield Figure("2 GB of noise that is read twice, on one chip: GB spilled", spilled / 1e9)


def main() -> int:
    parts = {part.__name__: part for part in (overlap, pipeline, llama, gpt3, intermediates)}
    if unknown := set(sys.argv[1:]) - set(parts):
        sys.exit(f"there is no part {', '.join(unknown)}; the parts are {', '.join(parts)}")
    os.environ["QUADREL_CACHE"] = ""
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        return print_figures(figure for name in sys.argv[1:] or parts for figure in parts[name]())


if __name__ == "__main__":
    sys.exit(main())
