"""Predicts every published measurement, and writes the tables and the plot of docs/accuracy.md.

It exits with 1 if a model does not fit, beats the chip's peak rate, or misses a group's target.
"""

import argparse
import os
import statistics
import sys
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from accuracy import tenstorrent, training
from accuracy.plot import plot
from accuracy.predict import HERE, SECONDS, Prediction, Row, on_chip, predict, read_rows, target_of

PAGE = HERE.parent.parent / "docs" / "accuracy.md"
GROUPS = {
    "matmul": "Matmuls",
    "conv": "Convolutions",
    "attention": "Attention",
    "remote-attention": "Streaming Memory",
    "resnet-50": "Models",
    "bert-base": "Models",
    "bert-large": "Models",
}
PRIMITIVES = "Primitives"


def group_of(row: Row) -> str:
    return GROUPS.get(row.kind, PRIMITIVES)


def table(head: list[str], rows: Iterable[list[str]]) -> str:
    return "\n".join("| " + " | ".join(row) + " |" for row in [head, ["---"] * len(head), *rows])


def percent(ratio: float) -> str:
    return f"{ratio - 1:+.0%}".replace("-", "\N{MINUS SIGN}")


def median_error(predictions: list[Prediction]) -> float:
    return statistics.median(abs(each.time_ratio - 1) for each in predictions)


def summary(groups: dict[str, list[Prediction]]) -> str:
    def line(name: str, predictions: list[Prediction]) -> list[str]:
        ratios = [each.time_ratio for each in predictions]
        median = f"{median_error(predictions):.1%}"
        return [name, str(len(ratios)), median, percent(min(ratios)), percent(max(ratios))]

    head = ["Group", "Rows", "Median error", "Most under", "Most over"]
    return table(head, (line(*item) for item in groups.items()))


def note_on(prediction: Prediction) -> str:
    report = prediction.report
    if report is None or group_of(prediction.row) == PRIMITIVES:
        return ""
    # A prediction that is quicker than the measurement shows the plan of its largest op.
    plan = max(report["ops"], key=lambda op: op["flops"])["plan"]
    notes = [f"`{plan}`"] if prediction.time_ratio < 1 else []
    if group_of(prediction.row) == "Models":
        notes += [f"fullest tile {max(report['memory']['tile_peak_bytes'][0]) / 1024:.0f} KiB"]
    return "; ".join(notes)


def details(rows: list[Row], predictions: dict[str, Prediction]) -> str:
    def line(row: Row) -> list[str]:
        known = [f"[{row.id}]({row.source})", row.grade, row.target]
        known += [f"{row.kind} {row.sizes} {row.types}".strip(), f"{row.value} {row.unit}"]
        if (found := predictions.get(row.id)) is None:
            return [*known, "", "", "not modelled"]
        error = "" if row.unit == "n" else percent(found.time_ratio)
        return [*known, f"{found.value:.5g}", error, note_on(found)]

    head = ["Row", "Grade", "Chip", "Work", "Measured", "Predicted", "Time", "Note"]
    return "\n\n".join(
        f"### {group}\n\n" + table(head, (line(row) for row in rows if group_of(row) == group))
        for group in [PRIMITIVES, *dict.fromkeys(GROUPS.values())]
    )


def training_table(checked: list[tuple[training.Run, dict[str, Any], dict[str, Any]]]) -> str:
    def line(run: training.Run, given: dict[str, Any], chosen: dict[str, Any]) -> list[str]:
        sharding = chosen["sharding"]
        plan = f"{sharding['replicas']} \N{MULTIPLICATION SIGN} {sharding['stages']}"
        return [
            f"[{run.id}]({run.source})",
            f"{run.model} on {run.chips} {run.target}",
            f"{run.replicas} \N{MULTIPLICATION SIGN} {run.stages}",
            f"{float(run.samples_per_s):,.0f}",
            f"{given['samples_per_s']:,.0f}",
            percent(1 + run.error(given)),
            plan,
            f"{chosen['samples_per_s']:,.0f}",
        ]

    head = ["Run", "Work", "Set-up", "Published", "Predicted", "Error", "Chosen", "Predicted"]
    return table(head, (line(*each) for each in checked))


def training_faults(
    checked: list[tuple[training.Run, dict[str, Any], dict[str, Any]]],
) -> Iterable[str]:
    for run, given, chosen in checked:
        if not (given["fits"] and chosen["fits"]):
            yield f"{run.id} does not fit"
        if chosen["samples_per_s"] < given["samples_per_s"]:
            yield f"the plan chosen for {run.id} is slower than the published one"
    if statistics.median(abs(run.error(given)) for run, given, _ in checked) > 0.25:
        yield "the median error of the runs of training is over 25%"


def rewrite(name: str, block: str) -> None:
    before, mark, rest = PAGE.read_text().partition(f"<!-- {name} -->\n")
    PAGE.write_text(f"{before}{mark}{block}\n{rest[rest.index('<!-- end -->') :]}")


def point(prediction: Prediction) -> tuple[str, float, float] | None:
    row, clock = prediction.row, target_of(prediction.row.target)["clock_hz"]
    if row.unit in SECONDS or row.unit == "cycles":
        seconds = prediction.value * SECONDS.get(row.unit, 1 / clock)
    elif prediction.report:
        seconds = on_chip(prediction.report) / clock
    else:
        return None
    return row.id, seconds / prediction.time_ratio, seconds


def faults(groups: dict[str, list[Prediction]]) -> Iterable[str]:
    for group, predictions in groups.items():
        for each in predictions:
            if each.report is None:
                continue
            target = target_of(each.row.target)
            macs = {"f32": "macs_f32", "f16/f32": "macs_f16_partials_f32"}
            peak = 2 * target["tiles"] * target[macs.get(each.row.types, "macs_f16")]
            if not each.report["fits"]:
                yield f"{each.row.id} does not fit"
            if sum(op["flops"] for op in each.report["ops"]) > peak * on_chip(each.report):
                yield f"{each.row.id} beats the chip's peak rate"
            if group == "Matmuls" and each.time_ratio > 1.35:
                yield f"{each.row.id} is more than 35% slower than measured"
            if group == "Streaming Memory" and abs(each.time_ratio - 1) > 0.1:
                yield f"{each.row.id} is more than 10% off"
    if median_error(groups["Matmuls"]) > 0.12:
        yield "the median error of the matmuls is over 12%"


def validate_training() -> list[str]:
    checked = [
        (run, training.check(run, as_set_up=True), training.check(run, as_set_up=False))
        for run in training.read_runs()
    ]
    rewrite("training", training_table(checked))
    print(training_table(checked))
    return list(training_faults(checked))


def validate_tenstorrent() -> list[str]:
    matmuls = tenstorrent.read_matmuls()
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        reports = list(pool.map(tenstorrent.check, matmuls))
    found, lines = [], []
    groups: dict[str, list[float]] = {}
    for matmul, report in zip(matmuls, reports, strict=True):
        seconds = tenstorrent.seconds_on_chip(report)
        ratio = seconds / matmul.seconds
        shape = " \N{MULTIPLICATION SIGN} ".join(map(str, matmul.shape))
        times = [f"{each * 1e6:,.1f}" for each in (matmul.seconds, seconds)]
        lines.append([matmul.group, shape, matmul.memory, *times, percent(ratio)])
        if matmul.is_large:
            groups.setdefault(matmul.group, []).append(ratio)
        if not report["fits"]:
            found.append(f"{shape} does not fit {matmul.chip}")
    totals = []
    for name, ratios in groups.items():
        median = statistics.median(abs(ratio - 1) for ratio in ratios)
        totals.append(
            [name, str(len(ratios)), f"{median:.1%}", percent(min(ratios)), percent(max(ratios))]
        )
        if name.startswith("wormhole") and median > 0.2:
            found.append(f"the median error of {name} is over 20%")
    overall = table(["Chip", "Rows", "Median error", "Most under", "Most over"], totals)
    head = ["Chip", "m, k, n", "Left operand and result", "Measured, µs", "Predicted", "Error"]
    rewrite("tenstorrent", overall)
    rewrite("tenstorrent rows", table(head, lines))
    print(overall)
    return found


def validate_measurements() -> list[str]:
    rows = read_rows()
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        predictions = {each.row.id: each for each in pool.map(predict, rows) if each}
    groups: dict[str, list[Prediction]] = {PRIMITIVES: []}
    for each in predictions.values():
        if each.row.unit != "n":
            groups.setdefault(group_of(each.row), []).append(each)

    rewrite("summary", summary(groups))
    rewrite("rows", details(rows, predictions))
    series = {name: list(filter(None, map(point, members))) for name, members in groups.items()}
    PAGE.with_suffix(".svg").write_text(plot(series))

    print(summary(groups))
    return list(faults(groups))


def main() -> int:
    parts = {
        "measurements": validate_measurements,
        "training": validate_training,
        "tenstorrent": validate_tenstorrent,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    only = parser.parse_args().only
    os.environ["QUADREL_CACHE"] = ""
    found = [fault for name, part in parts.items() if only in (None, name) for fault in part()]
    for fault in found:
        print(fault, file=sys.stderr)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
