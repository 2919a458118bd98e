// The views of work: from the model's scopes down, from the codelets up, and op by op.
"use strict";

/** Rows whose `children` unfold beneath them. A row with an `op` leads to it. */
function treeTable(title, layout, roots) {
  const body = h("tbody");
  const open = new Set();
  const openLargest = (rows) => {
    const [largest] = descending(rows, (row) => row.cycles);
    if (!(largest?.children && largest.cycles > sum(rows, (row) => row.cycles) / 2)) return;
    open.add(largest);
    openLargest(largest.children);
  };
  if (roots.length === 1) openLargest(roots);

  function nameOf(row, depth) {
    const style = `padding-left: ${depth * 1.1 + (row.children ? 0 : 1.1)}em`;
    if (!row.children) return h("div", { style }, link(row.name, () => showView("Ops", { op: row.op })));
    const click = () => {
      if (!open.delete(row)) open.add(row);
      draw();
      row.button.focus();
    };
    row.button = h("button", { "aria-expanded": open.has(row), click }, row.name);
    return h("div", { style }, row.button);
  }

  const rowsOf = (rows, depth) =>
    descending(rows, (row) => row.cycles).map((row) => [
      tableRow([{ cell: () => nameOf(row, depth) }, ...layout], row),
      open.has(row) && rowsOf(row.children, depth + 1),
    ]);
  const draw = () => refill(body, rowsOf(roots, 0));
  draw();
  const headers = [{ title }, ...layout].map((column) => h("th", { class: column.class, scope: "col" }, column.title));
  return h("table", {}, h("thead", {}, h("tr", {}, headers)), body);
}

const newGroup = (name) => ({ name, cycles: 0, busy: 0, work: 0, count: 0, cycles_by_kind: {}, children: [], named: new Map() });

function groupIn(parent, name) {
  if (!parent.named.has(name)) {
    parent.named.set(name, newGroup(name));
    parent.children.push(parent.named.get(name));
  }
  return parent.named.get(name);
}

function addTo(group, byPhase) {
  for (const phase of phases) {
    group.cycles_by_kind[phase] = (group.cycles_by_kind[phase] ?? 0) + (byPhase[phase] ?? 0);
    group.cycles += byPhase[phase] ?? 0;
  }
}

const rateColumn = numberColumn(isPod ? "Rate of a chip" : "Rate", (row) => row.busy && row.work / secondsOf(row.busy), format.flops);
const pathNote = isPod && " Cycles are those on the critical path.";

function scopesView() {
  const root = newGroup(data.model || "model");
  for (const op of ops) {
    const path = [root];
    for (const name of op.scope) path.push(groupIn(path.at(-1), name));
    for (const group of path) {
      addTo(group, op.cycles_by_kind);
      group.busy += op.busy;
      group.work += op.work;
      group.count += 1;
    }
    path.at(-1).children.push({ ...op, op });
  }
  const layout = [...cycleColumns(totalCycles), numberColumn("Ops", (row) => row.count, format.count), rateColumn];
  return card(
    "From the model down",
    legend(phaseParts(report.cycles)),
    treeTable("Scope", layout, [root]),
    hint("A fused op counts in the scope of its main node.", pathNote),
  );
}

function codeletsView() {
  const root = newGroup();
  const charge = (name, op, byPhase) => {
    const codelet = groupIn(root, name);
    const use = Object.assign(groupIn(codelet, op), { name: op.name, op, children: undefined });
    addTo(codelet, byPhase);
    addTo(use, byPhase);
    codelet.count = codelet.children.length;
  };
  for (const { op, work } of criticalSteps.filter((step) => step.work.cycles > 0)) {
    const { codelets, byPhase } = work;
    for (const [name, compute] of codelets) charge(name, op, { compute });
    const { compute = 0, ...others } = byPhase;
    const rest = compute - sum(codelets, ([, cycles]) => cycles);
    if (rest > 0) charge("(filling and rearranging)", op, { compute: rest });
    for (const [phase, cycles] of Object.entries(others)) charge(`(${phaseName(phase)})`, op, { [phase]: cycles });
  }
  const widest = greatest(root.children.map((row) => row.cycles));
  const layout = [...cycleColumns(widest), numberColumn("Ops", (row) => row.count, format.count)];
  const what = onGpu ? "kernel" : "codelet";
  return card(
    `From the ${what}s up`,
    treeTable(onGpu ? "Kernel" : "Codelet", layout, root.children),
    hint(`Each opens to the ops that use it. Rows in brackets are the time outside ${what}s.`, pathNote),
  );
}

/** Each op's rate against the arithmetic that it does for a byte that it receives. */
function roofline(choose) {
  const plotted = ops.filter((op) => op.rate > 0 && op.peakRate > 0);
  if (plotted.length === 0) return { element: hint("No op has a rate to show."), mark() {} };
  const plot = frame(560, 340, 96);
  const bandwidth = data.exchangeBytesPerCycle * target.tiles * target.clock_hz;
  const peaks = [...new Set(plotted.map((op) => op.peakRate))];
  const intensities = plotted.filter((op) => op.bytes > 0).map((op) => op.work / op.bytes);
  const x = logScale(least([0.1, ...intensities]), greatest([100, ...intensities]), plot.left, plot.right);
  const y = logScale(least([bandwidth * x.ticks[0], ...plotted.map((op) => op.rate)]), 1.5 * greatest(peaks), plot.bottom, plot.top);
  const place = (op) => ({ cx: op.bytes > 0 ? x(op.work / op.bytes) : plot.right, cy: y(op.rate) });
  const roof = (peak) => [
    svg("path", { class: "roof", d: `M${plot.left} ${y(Math.min(bandwidth * x.ticks[0], peak))}L${Math.max(x(peak / bandwidth), plot.left)} ${y(peak)}H${plot.right}` }),
    !peaks.some((other) => other > peak && y(peak) - y(other) < 15) && label(plot.right - 8, y(peak) - 4, format.flops(peak), "end"),
  ];
  const slowest = descending(plotted, (op) => op.busy).slice(0, 2000);
  const dot = (op) => {
    const [phase] = descending(phaseParts(op.cycles_by_kind), (part) => part.value);
    const r = 2.5 + 6 * Math.sqrt(op.busy / slowest[0].busy);
    return svg("circle", { ...place(op), r, style: `fill: ${phase.colour}; opacity: 0.6; cursor: pointer`, click: () => choose(op) }, svg("title", {}, op.name));
  };
  const cursor = svg("g");
  return {
    element: [
      chart(plot, "The roofline", xAxis(plot, x, format.short, "FLOP for each byte exchanged"), yAxis(plot, y, format.flops), peaks.map(roof), slowest.map(dot), cursor),
      hint("A dot's size is its op's cycles, and its colour the phase that takes most of them. Ops that exchange nothing are at the right edge."),
    ],
    mark: (op) => refill(cursor, plotted.includes(op) && svg("circle", { ...place(op), r: 11, class: "cursor" })),
  };
}

function opDetails(op) {
  const parts = phaseParts(op.cycles_by_kind);
  const rows = [
    ["Takes", `${format.seconds(secondsOf(op.cycles))}, ${format.percent(shareOf(op.cycles))} of the run`],
    isPod && ["Chips", `${op.chips}, for ${format.seconds(secondsOf(op.busy / (op.chips || 1)))} each`],
    op.times !== 1 && ["Runs", `${format.count(op.times)} times`],
    op.plan && ["Plan", op.plan],
    op.tiles > 0 && ["Tiles", format.count(op.tiles)],
    op.balance > 0 && ["Balance", format.percent(op.balance)],
    op.shareOfPeak > 0 && ["Rate", `${format.flops(op.rate)}, ${format.percent(op.shareOfPeak)} of its peak of ${format.flops(op.peakRate)}`],
    onGpu && op.rate > 0 && ["Rate", format.flops(op.rate)],
    op.bytes > 0 && [onGpu ? "Reads and writes" : "Exchanges", format.bytes(op.bytes)],
    op.nodes.length > 0 && ["Nodes", op.nodes.map((node) => h("div", {}, node))],
  ];
  return [
    h("h2", {}, op.name, scopeNote(op)),
    stack(parts, op.cycles),
    legend(parts, cyclesText),
    facts(rows.filter(Boolean)),
    op.firstStep && link("See it on the timeline", () => showView("Timeline", { step: op.firstStep })),
  ];
}

function opsView() {
  if (ops.length === 0) return card(null, "The program has no ops.");
  const details = h("section", { class: "card", "aria-live": "polite" });
  const roofs = roofline(choose);
  const list = h("div");

  function choose(op) {
    chosen.op = op;
    refill(details, opDetails(op));
    roofs.mark(op);
    details.scrollIntoView({ block: "nearest" });
  }

  const layout = [
    { title: "Op", value: (op) => -op.index, cell: (op) => [link(op.name, () => choose(op)), scopeNote(op)] },
    ...cycleColumns(greatest(ops.map((op) => op.cycles))),
    !onGpu && numberColumn("Tiles", (op) => op.tiles, format.count),
    numberColumn(onGpu ? "Bytes" : "Exchanged", (op) => op.bytes, format.bytes),
    onGpu ? rateColumn : numberColumn("Of peak", (op) => op.shareOfPeak, format.percent),
  ].filter(Boolean);
  function filter(text) {
    const matches = (op) => [op.name, op.scope.join("."), ...op.nodes].some((name) => name.toLowerCase().includes(text.toLowerCase()));
    refill(list, table(layout, descending(ops.filter(matches), (op) => op.cycles)));
  }

  filter("");
  choose(chosen.op);
  const search = h("input", { type: "search", input: (event) => filter(event.target.value) });
  return [
    columns(!onGpu && card("Roofline", roofs.element), details),
    card("Every op", h("div", { class: "controls" }, h("label", {}, "Find a node ", search)), list),
  ];
}
