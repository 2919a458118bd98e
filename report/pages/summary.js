// The first view: the verdict, the bottleneck and what to do about it.
"use strict";

const figure = (name, value, note) =>
  card(null, h("span", { class: "faint" }, name), h("strong", {}, value), h("span", { class: "faint" }, note));

function headlineFigures() {
  const tileFigure = (name, bytes) =>
    figure(name, format.bytes(bytes), `${format.percent(bytes / target.tile_bytes)} of its memory`);
  const cyclesAtPeak = sum(ops, (op) => op.busy * op.shareOfPeak);
  // The replicas of a step of training all work on one run.
  const together = report.training ? report.sharding.replicas : 1;
  const shareOfPeak = (secondsOf(cyclesAtPeak) * report.runs_per_s * together) / devices.length;
  const overlaps = report.runs_per_s * report.latency_s > 1.001;
  return h(
    "div",
    { class: "figures" },
    report.fits && [
      figure("Latency", format.seconds(report.latency_s), `${format.count(totalCycles)} cycles`),
      figure("Runs a second", format.rate(report.runs_per_s), overlaps ? "several at once" : "one after another"),
      report.samples_per_s && figure("Samples a second", format.rate(report.samples_per_s), "over all the chips"),
      figure("Rate", format.flops(sum(ops, (op) => op.work) * report.runs_per_s * together),
        hasProgram && `${format.percent(shareOfPeak)} of peak`),
    ],
    tileFigure("Fullest tile", peakAt(fullestPlace)),
    tileFigure("Mean tile", sum(busyDevices, (device) => sum(device.peaks)) / (busyDevices.length * target.tiles)),
    report.memory.streaming_bytes > 0 && figure("Streaming Memory", format.bytes(report.memory.streaming_bytes), "kept off the chips"),
  );
}

/** Every line comes from a plan that was made. */
const adviceList = () => data.advice.length > 0 && [h("h3", {}, "Advice"), bullets(data.advice)];

function timeCard() {
  const parts = phaseParts(report.cycles);
  const [op] = descending(ops, (each) => each.cycles);
  return card(
    "Where the time goes",
    stack(parts, totalCycles),
    legend(parts, (cycles) => format.percent(shareOf(cycles))),
    totalCycles > 0 && h("p", {},
      !onGpu && ["It is bound by ", h("strong", {}, report.bound_by), `: ${data.bound}. `],
      "The slowest op is ", opLink(op), `, with ${format.percent(shareOf(op.cycles))} of the run.`),
    adviceList(),
  );
}

function kindsCard() {
  const rows = Object.entries(report.op_kinds).map(([kind, total]) => ({ ...total, name: kind.replaceAll("_", " ") }));
  const layout = [
    { title: "Kind", cell: (row) => row.name },
    numberColumn("Ops", (row) => row.ops, format.count),
    ...cycleColumns(rows[0]?.cycles),
  ];
  return rows.length > 0 && card("By kind of op", table(layout, rows));
}

/** For a step of training: its time by pass, and its memory by use. */
function trainingCards() {
  const partsOf = (values) =>
    Object.entries(values).map(([name, value], index) => ({ name: name.replace("_", " "), value, colour: seriesColour(index) }));
  const passes = partsOf(report.training.cycles);
  const uses = partsOf(report.training.memory);
  return columns(
    card("A step, on the mean chip", stack(passes, totalCycles), legend(passes, (cycles) => format.percent(shareOf(cycles))),
      hint("Bubbles are waits for other chips, and the trips in which a pipeline fills and drains.")),
    card("What a replica holds", stack(uses, sum(uses, (use) => use.value)), legend(uses, format.bytes),
      hint("On its chips and in Streaming Memory, without padding.")),
  );
}

function failureCard({ device, tile, op, needed_bytes: needed, largest }) {
  const place = { device: devices[device], tile };
  return card(
    "Why it does not fit",
    h("p", {}, link(`Tile ${placeName(place)}`, () => showView(hasProgram ? "Live memory" : "Tiles", { place })),
      ` needs ${format.bytes(needed)} and has ${format.bytes(target.tile_bytes)}. It is fullest at ${op}.`),
    adviceList(),
    h("h3", {}, "Its largest tensors"),
    table([{ title: "Tensor", cell: (row) => row.name }, numberColumn("Size", (row) => row.bytes, format.bytes)], largest),
  );
}

function settingsCard() {
  const { dims, shapes, ...options } = report.options;
  const pairs = [
    ...Object.entries(shapes).map(([name, shape]) => [name, shape.join(" × ") || "scalar"]),
    ...Object.entries(dims),
    ...Object.entries(options),
  ];
  return card(
    "Settings",
    h("p", {}, pairs.map(([name, value]) => `${name}: ${value}`).join("; ")),
    report.assumptions.length > 0 && [h("h3", {}, "Assumptions"), bullets(report.assumptions)],
    hint(onGpu
      ? "Times are of one more run, under a profiler. Where kernels overlap, each is charged the time by which it outlasts the others."
      : "Cycles are counted from a model of the chip, not measured.", ` Quadrel ${report.version}.`),
  );
}

function slowestCard() {
  const slowest = descending(ops, (op) => op.cycles).slice(0, 8);
  const names = { title: "Op", cell: (op) => [opLink(op), scopeNote(op)] };
  return card("The slowest ops", table([names, ...cycleColumns(slowest[0]?.cycles)], slowest));
}

function chipsCard() {
  const parts = Object.entries(report.sharding ?? {}).filter(([, count]) => count > 1);
  const idle = devices.length - busyDevices.length;
  const words = [...parts.map(([name, count]) => `${count} ${name.replace("_", " ")}`), idle > 0 && `${idle} idle`];
  const layout = [
    { title: "Chip", value: (chip) => -chip.index, cell: (chip) => link(`Chip ${chip.index}`, () => showView("Tiles", { place: fullestOn(devices[chip.index]) })) },
    numberColumn("Fullest tile", (chip) => devices[chip.index].fullest, format.bytes),
    report.memory.streaming_bytes > 0 && numberColumn("Streaming Memory", (chip) => chip.source.streamingBytes, format.bytes),
    hasProgram && numberColumn("Busy in one run", (chip) => shareOf(chip.busy), format.percent),
  ];
  return card("Over the chips", h("p", {}, words.filter(Boolean).join(", ")), table(layout.filter(Boolean), chips, 8));
}

const gpuSummaryView = () => [
  h(
    "div",
    { class: "figures" },
    figure("Latency", format.seconds(report.latency_s), "by the host's clock"),
    figure("On the GPU", cyclesText(totalCycles), "from the first kernel to the last"),
    figure("Kernels", format.count(criticalSteps.length), `for ${format.count(ops.length)} ops`),
    figure("Rate", format.flops(sum(ops, (op) => op.work) / secondsOf(totalCycles || 1)), "on the GPU"),
  ),
  timeCard(),
  slowestCard(),
  settingsCard(),
];

function summaryView() {
  const parts = kindParts(fullestPlace);
  const memoryCard = card(
    "What the fullest tile holds",
    stack(parts, Math.max(target.tile_bytes, peakAt(fullestPlace))),
    legend(parts, format.bytes),
    link(`See tile ${placeName(fullestPlace)} among the others`, () => showView("Tiles", { place: fullestPlace })),
  );
  return [
    headlineFigures(),
    columns(report.fits ? timeCard() : failureCard(report.failure), memoryCard),
    report.training && trainingCards(),
    isPod && chipsCard(),
    report.fits && [kindsCard(), slowestCard()],
    settingsCard(),
  ];
}
