// The run along time: a row for each chip, and for one chip a lane for each phase, and the balance
// among its tiles.
"use strict";

const laneHeight = 30;
const balanceHeight = onGpu ? 0 : 64;
const streams = chips.some((chip) => pooled(chip.source.flights).length > 0);
const lanes = ["ops", ...[...phases].reverse(), ...(streams ? ["in flight"] : [])];
const chipHeight = clamp(512 / chips.length, 2, 24);

/** Calls `visit` for each phase of the steps, with its step and its cycles. */
function forEachPhase(steps, visit) {
  for (const step of steps) {
    let now = step.start;
    for (const phase in step.work.byPhase) visit(phase, now, (now += step.work.byPhase[phase]), step);
  }
}

/** The left edge and the width of some cycles, within the plot. */
function extent(plot, x, start, end) {
  const left = Math.max(x(start), plot.left);
  return [left, Math.max(Math.min(x(end), plot.right) - left, 0)];
}

const rowName = (plot, name, y) => label(plot.left - 8, y, name, "end");

function opMarks(visible, plot, x) {
  const runs = [];
  for (const { op, start, end } of visible) {
    if (runs.at(-1)?.op === op && runs.at(-1).end === start) runs.at(-1).end = end;
    else runs.push({ op, start, end });
  }
  const paths = ["", ""];
  const names = [];
  runs.forEach(({ op, start, end }, index) => {
    const [left, width] = extent(plot, x, start, end);
    paths[index % 2] += box(left, plot.top, width, laneHeight - 6);
    const room = Math.floor((width - 8) / 7.5);
    if (room >= 6) {
      names.push(label(left + 4, plot.top + 16, op.name.length > room ? `…${op.name.slice(1 - room)}` : op.name, "start"));
    }
  });
  return [filled("var(--cold)", paths[0]), filled("var(--rule)", paths[1]), names];
}

function laneMarks(chip, isVisible, plot, x) {
  const visible = chip.steps.filter(isVisible);
  const paths = Object.fromEntries(lanes.slice(1).map((lane) => [lane, ""]));
  const balance = { compute: "", exchange: "" };
  const laneTop = (lane) => plot.top + laneHeight * lanes.indexOf(lane);
  const add = (lane, [left, width]) => (paths[lane] += box(left, laneTop(lane), width, laneHeight - 6));
  forEachPhase(visible, (phase, start, end, { work }) => {
    const [left, width] = extent(plot, x, start, end);
    add(phase, [left, width]);
    if (phase in balance) balance[phase] += box(left, plot.bottom, width, -work[`${phase}Balance`] * balanceHeight);
  });
  for (const { start, end } of flightsOf(chip).filter(isVisible)) add("in flight", extent(plot, x, start, end));
  return [
    opMarks(visible, plot, x),
    Object.entries(paths).map(([lane, path]) => filled(phaseColours[lane] ?? phaseColours.streaming, path)),
    lanes.map((lane) => rowName(plot, phaseName(lane) ?? lane, laneTop(lane) + 16)),
    !onGpu && [
      rule("grid", plot.left, plot.bottom - balanceHeight, plot.right, plot.bottom - balanceHeight),
      Object.entries(balance).map(([phase, path]) => filled(phaseColours[phase], path)),
      rowName(plot, "100%", plot.bottom - balanceHeight + 4),
      rowName(plot, "balance", plot.bottom - balanceHeight / 2 + 8),
    ],
  ];
}

/** For each unit of the plot's width, the phase that takes most of it; none if it is mostly idle. */
function mainPhases(steps, plot, x) {
  const width = plot.right - plot.left;
  const shares = Object.fromEntries(phases.map((phase) => [phase, new Float32Array(width)]));
  forEachPhase(steps, (phase, start, end) => {
    const [left, right] = [Math.max(x(start) - plot.left, 0), Math.min(x(end) - plot.left, width)];
    for (let at = Math.floor(left); at < right; ++at) shares[phase][at] += Math.min(right, at + 1) - Math.max(left, at);
  });
  return Array.from({ length: width }, (_, at) => {
    const main = phases.reduce((a, b) => (shares[b][at] > shares[a][at] ? b : a));
    return sum(phases, (phase) => shares[phase][at]) > 0.25 ? main : undefined;
  });
}

function chipMarks(isVisible, plot, x) {
  const paths = Object.fromEntries(phases.map((phase) => [phase, ""]));
  const rowTop = (chip) => plot.top + chip.index * chipHeight;
  const height = chipHeight > 6 ? chipHeight * 0.7 : chipHeight;
  let critical = "";
  for (const chip of chips) {
    const visible = chip.steps.filter(isVisible);
    const main = mainPhases(visible, plot, x);
    for (let at = 0, next = 1; at < main.length; at = next++) {
      while (next < main.length && main[next] === main[at]) ++next;
      if (main[at]) paths[main[at]] += box(plot.left + at, rowTop(chip), next - at, height);
    }
    visible.forEach((step, index) => {
      const place = (cycle) => clamp(x(cycle), plot.left, plot.right);
      if (step.isCritical && !visible[index - 1]?.isCritical) critical += `M${place(step.start)} ${rowTop(chip) + height}`;
      if (step.isCritical && !visible[index + 1]?.isCritical) critical += `H${place(step.end)}`;
    });
  }
  const named = chips.filter((chip) => chip.index % Math.ceil(16 / chipHeight) === 0);
  return [
    phases.map((phase) => filled(phaseColours[phase], paths[phase])),
    svg("path", { class: "cursor", d: critical }),
    named.map((chip) => rowName(plot, `chip ${chip.index}`, rowTop(chip) + height / 2 + 4)),
  ];
}

function stepDetails({ chip, index, op, start, work, isCritical }) {
  const parts = phaseParts(work.byPhase);
  const rows = [
    ["Op", [opLink(op), scopeNote(op)]],
    ["Starts at", format.seconds(secondsOf(start))],
    ["Takes", [format.seconds(secondsOf(work.cycles)), !onGpu && `, ${format.count(work.cycles)} cycles`, !isCritical && ", off the critical path"]],
    work.times !== 1 && ["Runs", `${format.count(work.times)} times, which are drawn as one`],
    onGpu && ["Kernel", work.codelets[0][0]],
    work.transfer && ["Transfer", `${work.transfer}, ${format.bytes(work.transferBytes)}`],
    !onGpu && work.bytes > 0 && ["Exchanges", `${format.bytes(work.bytes)}, with a balance of ${format.percent(work.exchangeBalance)}`],
    !onGpu && work.codelets.length > 0 && ["Computes",
      `${work.codelets.map(([name]) => name).join(", ")}, with a balance of ${format.percent(work.computeBalance)}`],
  ];
  const title = `Step ${index}${isPod && hasProgram ? ` of chip ${chip.index}` : ""}`;
  return card(title, stack(parts, work.cycles), legend(parts, cyclesText), facts(rows.filter(Boolean)));
}

function timeAxis(plot, start, span) {
  const digits = clamp(Math.ceil(Math.log10((start + span) / span)) + 2, 3, 12);
  const [unit, name] = report.latency_s < 1e-3 ? [1e6, "µs"] : [1e3, "ms"];
  const time = linearScale(secondsOf(start), secondsOf(start + span), plot.left, plot.right);
  return xAxis(plot, time, (seconds) => Number((seconds * unit).toPrecision(digits)), name);
}

function timelineView() {
  if (totalCycles === 0) return card(null, "The program takes no cycles.");
  const plot = frame(1100, 58 + laneHeight * lanes.length + balanceHeight + 8);
  const podPlot = frame(1100, 58 + chipHeight * chips.length);
  const [marks, podMarks, podCursor] = [svg("g"), svg("g"), svg("path", { class: "cursor" })];
  const [title, details] = [h("h3"), h("div", { "aria-live": "polite" })];
  const hasChips = hasProgram && chips.length > 1;
  let step = chosen.step ?? chosen.op.firstStep ?? criticalSteps[0];
  let [start, span] = [0, totalCycles];
  let x;
  let drawn;

  function draw() {
    if (step.end <= start || step.start >= start + span) start = (step.start + step.end - span) / 2;
    start = clamp(start, 0, totalCycles - span);
    x = linearScale(start, start + span, plot.left, plot.right);
    const isVisible = (each) => each.end > start && each.start < start + span;
    const [left, width] = extent(plot, x, step.start, step.end);
    const cursor = svg("path", { class: "cursor", d: box(left, plot.top - 4, width, plot.bottom - plot.top + 4) });
    refill(marks, timeAxis(plot, start, span), laneMarks(step.chip, isVisible, plot, x), cursor);
    if (hasChips && drawn !== `${start} ${span}`) refill(podMarks, timeAxis(podPlot, start, span), chipMarks(isVisible, podPlot, x));
    drawn = `${start} ${span}`;
    podCursor.setAttribute("d", box(left - 2, podPlot.top + step.chip.index * chipHeight - 2, width + 4, chipHeight));
    refill(title, `Chip ${step.chip.index}`);
    refill(details, stepDetails(step));
  }

  function choose(index, chip = step.chip) {
    chosen.step = step = chip.steps[clamp(index, 0, chip.steps.length - 1)] ?? step;
    draw();
  }

  function chooseAt(cycle, number) {
    const chip = chips[clamp(number, 0, chips.length - 1)];
    choose(chip.steps.findLastIndex((each) => each.start <= cycle), chip);
  }

  function zoom(factor) {
    span = clamp(span / factor, Math.min(100, totalCycles), totalCycles);
    start = (step.start + step.end - span) / 2;
    draw();
  }

  const keys = { ...rowKeys(choose, () => step.index), "+": () => zoom(2), "=": () => zoom(2), "-": () => zoom(0.5) };
  const podKeys = { ...keys, ArrowUp: () => chooseAt(step.start, step.chip.index - 1), ArrowDown: () => chooseAt(step.start, step.chip.index + 1) };
  const podClick = (point) => chooseAt(x.invert(point.x), Math.floor((point.y - podPlot.top) / chipHeight));
  const button = (text, factor) => h("button", { class: "plain", click: () => zoom(factor) }, text);
  draw();
  return [
    card(
      report.fits ? "One run" : "One run of the plan that came nearest to fitting",
      h("div", { class: "controls" }, button("Zoom in", 2), button("Zoom out", 0.5), button("Whole run", 0),
        hasChips && legend([...phaseParts({}).map((part) => ({ ...part, value: 1 })), { name: "critical path", colour: "var(--ink)" }])),
      hasChips && [makeInteractive(chart(podPlot, "The timeline of every chip", podMarks, podCursor), podClick, podKeys), title],
      makeInteractive(chart(plot, "The timeline of one run", marks), (point) => chooseAt(x.invert(point.x), step.chip.index), keys),
      hint("Click a step, or move with the arrow keys; + and − zoom.",
        !onGpu && " A phase lasts as long as its busiest tile, and its balance is the mean tile's share of that tile's work.",
        streams && " Streaming is the time that tiles wait for what is in flight."),
    ),
    details,
  ];
}
