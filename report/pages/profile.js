// Turns the data of report/Page.cpp into ops, chips, steps and tiles, which the views share.
"use strict";

const report = data.report;
const target = report.target;
/** On a GPU a cycle is a nanosecond, a step is a kernel, and there are no tiles. */
const onGpu = data.onGpu;
const totalCycles = report.cycles.total;
const secondsOf = (cycles) => cycles / target.clock_hz;
const shareOf = (cycles) => cycles / Math.max(totalCycles, 1);

const phaseColours = {
  sync: seriesColour(2),
  host: seriesColour(3),
  streaming: seriesColour(5),
  link: seriesColour(4),
  exchange: seriesColour(1),
  compute: seriesColour(0),
};
const pooled = (place) => data.pool[place];
/** The rows of a flat list in the pool. */
function rowsIn(place, width) {
  const list = pooled(place);
  return Array.from({ length: list.length / width }, (_, row) => list.slice(row * width, (row + 1) * width));
}

const ops = report.ops.map((op, index) =>
  ({ ...op, index, scope: pooled(data.scopes[index]), chips: 0, busy: 0, bytes: 0, times: 0, peakFlops: 0, compute: 0, used: 0 }));

/** What steps do, by its place in the pool. Many steps share each. */
const works = [];
function workAt(place) {
  if (works[place]) return works[place];
  const [times, byPhase, bytes, computeBalance, exchangeBalance, peakFlops, codelets, transfer, transferBytes] = pooled(place);
  const cycles = sum(Object.values(byPhase));
  return (works[place] = { times, byPhase, cycles, bytes, computeBalance, exchangeBalance, peakFlops, codelets, transfer, transferBytes });
}

/** An op's cycles are those on the critical path. Its other figures are over all its steps. */
function countInOp(step) {
  const { op, work } = step;
  if (op.lastChip !== step.chip) op.chips += 1;
  op.lastChip = step.chip;
  if (!op.firstStep || (step.isCritical && !op.firstStep.isCritical)) op.firstStep = step;
  op.busy += work.cycles;
  op.bytes += work.bytes;
  op.times = Math.max(op.times, work.times);
  op.peakFlops = Math.max(op.peakFlops, work.peakFlops);
  const compute = work.codelets.length > 0 ? (work.byPhase.compute ?? 0) : 0;
  op.compute += compute;
  op.used += compute * work.computeBalance;
}

/** Those that take part in one run. Any other device is a replica of one of them, or idle. */
const chips = data.chips.map((source, index) => {
  const chip = { index, source, steps: [], busy: 0 };
  const waits = new Map(rowsIn(source.waits, 2));
  const turns = new Set(source.turns);
  let [end, isCritical] = [0, false];
  pooled(source.ops).forEach((op, at) => {
    const work = workAt(pooled(source.work)[at]);
    const start = end + (waits.get(at) ?? 0);
    end = start + work.cycles;
    isCritical = isCritical !== turns.has(at);
    chip.steps.push({ chip, index: at, op: ops[op], work, start, end, isCritical });
    chip.busy += work.cycles;
    countInOp(chip.steps[at]);
  });
  return chip;
});
const criticalSteps = chips.flatMap((chip) => chip.steps.filter((step) => step.isCritical));

/** The times in which Streaming Memory moves a chip's data. */
const flightsOf = (chip) =>
  rowsIn(chip.source.flights, 4).map(([step, delay, cycles, bytes]) => {
    const start = chip.steps[step].start + delay;
    return { start, end: start + cycles, bytes };
  });

/** Those that the run has, in the order in which a step goes through them. */
const phases = Object.keys(phaseColours).filter((phase) => works.some((work) => phase in work.byPhase));
const phaseName = (phase) => (onGpu ? { compute: "kernels", sync: "idle" }[phase] : phase);
const phaseParts = (cycles) =>
  phases.map((phase) => ({ name: phaseName(phase), value: cycles[phase] ?? 0, colour: phaseColours[phase] })).reverse();
const cyclesText = (cycles) => (onGpu ? format.seconds(secondsOf(cycles)) : format.count(cycles));

/** The mean tile's share of the busiest tile's work, over the ops' compute. */
const balanceOf = (someOps) => sum(someOps, (op) => op.used) / (sum(someOps, (op) => op.compute) || 1);

for (const op of ops) {
  op.work = op.flops * op.times;
  op.balance = balanceOf([op]);
  /** On each chip that has a part of it. */
  op.rate = op.busy > 0 ? op.work / secondsOf(op.busy) : 0;
  op.peakRate = op.peakFlops * target.tiles * target.clock_hz;
  op.shareOfPeak = op.peakRate > 0 ? op.rate / op.peakRate : 0;
}

/** Whether the report came with a model's program, and so with codelets and the lives of tensors. */
const hasProgram = data.hasProgram;
const hasKinds = Object.keys(chips[0].source.kinds).length > 0;
const kinds = (hasKinds ? Object.keys(chips[0].source.kinds) : ["in use"]).map((name, index) =>
  ({ name, colour: seriesColour(index) }));
const kindNamed = (name) => kinds.find((kind) => kind.name === name);
/** What a model calls weights, a hand-written graph calls variables. */
const weightsKind = kindNamed("variables") ? "variables" : "weights";

/** An idle device has no chip. */
const devices = report.memory.tile_peak_bytes.map((peaks, index) =>
  ({ index, chip: chips[data.chipOfDevice[index]], peaks: pooled(peaks), fullest: greatest(pooled(peaks)) }));
const busyDevices = devices.filter((device) => device.chip);
const isPod = devices.length > 1;

/** A device's bytes on each tile: of one kind, or of all for any other name. */
function bytesOn(device, name) {
  const place = device.chip?.source.kinds[name];
  return place === undefined ? device.peaks : pooled(place);
}

// A place is a device and one of its tiles.
const fullestOn = (device) => ({ device, tile: device?.peaks.indexOf(device.fullest) });
const fullestPlace = fullestOn(descending(devices, (device) => device.fullest)[0]);
const peakAt = ({ device, tile }) => device.peaks[tile];
const placeName = ({ device, tile }) => (isPod ? `${tile} of chip ${device.index}` : tile);
const kindParts = ({ device, tile }) => kinds.map((kind) => ({ ...kind, value: bytesOn(device, kind.name)[tile] }));

function tensorsOf(chip) {
  const { names, extents } = chip.source.tensors;
  let first = 0;
  return pooled(names).map((name, index) => {
    const [bytes, delay, length, where] = pooled(pooled(extents)[index]);
    const tiles = pooled(where);
    const isWeight = typeof tiles === "string";
    const inMask = (tile) => ((parseInt(tiles[tile >> 2] ?? "0", 16) >> (tile & 3)) & 1) === 1;
    const inStretch = (tile) => tile >= tiles[0] && tile < tiles[0] + tiles[1];
    first += delay;
    return { name: pooled(name), bytes, first, last: first + length, isWeight, isOn: isWeight ? inMask : inStretch };
  });
}

const tensorsAt = ({ device, tile }) =>
  (device.chip.tensors ??= tensorsOf(device.chip)).filter((tensor) => tensor.isOn(tile));

/** What a tile holds along its chip's program: its bytes at each step, and the step where they peak. */
function lifeOf({ device, tile }) {
  const { steps } = device.chip;
  const own = tensorsAt({ device, tile });
  const along = (isWeight) => {
    const changes = new Array(steps.length + 1).fill(0);
    for (const tensor of own.filter((each) => each.isWeight === isWeight)) {
      changes[tensor.first] += tensor.bytes;
      changes[tensor.last + 1] -= tensor.bytes;
    }
    let live = 0;
    return steps.map((_, step) => (live += changes[step]));
  };
  const [weights, temporaries] = [along(true), along(false)];
  const fixed = device.peaks[tile] - bytesOn(device, weightsKind)[tile] - bytesOn(device, "temporaries")[tile];
  const totals = weights.map((bytes, step) => fixed + bytes + temporaries[step]);
  const liveAt = (step) =>
    descending(own.filter((each) => each.first <= step && step <= each.last), (each) => each.bytes);
  return { steps, fixed, weights, temporaries, totals, liveAt, peak: totals.indexOf(greatest(totals)) };
}

/** What the reader has chosen, which one view hands to the next. */
const chosen = { place: fullestPlace, op: descending(ops, (op) => (op.work > 0 ? op.cycles : 0))[0], step: undefined };

const opLink = (op) => link(op.name, () => showView("Ops", { op }));
/** An op's name says where it is only if it is a path. */
const scopeNote = (op) =>
  op.scope.length > 0 && !op.name.includes("/") && h("span", { class: "faint" }, ` in ${op.scope.join(".")}`);
const cycleColumns = (whole) => [
  numberColumn(onGpu ? "Time" : "Cycles", (row) => row.cycles, cyclesText),
  numberColumn("Share", (row) => shareOf(row.cycles), format.percent),
  { title: "By phase", cell: (row) => stack(phaseParts(row.cycles_by_kind), whole) },
];
