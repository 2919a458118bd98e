// The page of `check --sweep`: a plot of each measure, and their table.
"use strict";

const { axes, points } = data;
/** The last axis goes across a plot. Each combination of the others is a row of points. */
const across = axes.at(-1);
const rowKey = axes.slice(0, -1).map((axis) => axis.key).join(", ");
const rows = Array.from({ length: points.length / across.values.length }, (_, row) => {
  const members = points.slice(row * across.values.length, (row + 1) * across.values.length);
  return { name: members[0].values.slice(0, -1).join(", "), points: members };
});

/** A bar for each point. Values may be words, so they are spaced evenly. */
function barCard(title, measure, text, isMemory = false) {
  const plot = frame(560, 300);
  const high = 1.08 * greatest(points.map((point) => Math.max(point[measure], isMemory ? point.room : 0)));
  const y = isMemory ? byteScale(high, plot.bottom, plot.top) : linearScale(0, high, plot.bottom, plot.top);
  const width = (plot.right - plot.left) / points.length;
  const labelEvery = Math.ceil(points.length / 10);
  const bar = (point, index) => {
    const left = plot.left + index * width;
    const path = box(left + 0.2 * width, y(0), 0.6 * width, y(point[measure]) - y(0));
    return [
      filled(point.fits ? seriesColour(0) : "var(--bad)", path),
      isMemory && rule("limit", left, y(point.room), left + width, y(point.room)),
      !isMemory && !point.fits && label(left + width / 2, y(0) - 6, "×", "middle", "bad"),
      index % labelEvery === 0 && label(left + width / 2, plot.bottom + 17, point.values[0]),
    ];
  };
  const key = label((plot.left + plot.right) / 2, plot.bottom + 36, across.key);
  return card(title, chart(plot, title, yAxis(plot, y, text), points.map(bar), key));
}

/** A line for each row, on a logarithmic scale. It breaks where a point does not fit. */
function lineCard(title, measure, text) {
  const values = points.map((point) => point[measure]).filter((value) => value > 0);
  if (values.length === 0) return card(title, hint("Nothing fits."));
  const plot = frame(1120, 320);
  const y = logScale(least(values), greatest(values), plot.bottom, plot.top);
  const x = (index) => plot.left + ((index + 0.5) * (plot.right - plot.left)) / across.values.length;
  const labelEvery = Math.ceil(across.values.length / 12);
  const line = (row, series) => {
    // The colours repeat after six, so later rounds are dashed.
    const stroke = `stroke: ${seriesColour(series)}; stroke-width: 2; stroke-dasharray: ${series < 6 ? "none" : 2 * Math.floor(series / 6) + 2}`;
    return row.points.map((point, index) => {
      const before = row.points[index - 1]?.[measure];
      return point[measure] > 0 && [
        before > 0 && svg("line", { x1: x(index - 1), y1: y(before), x2: x(index), y2: y(point[measure]), style: stroke }),
        svg("circle", { cx: x(index), cy: y(point[measure]), r: 4, style: `fill: ${seriesColour(series)}` },
          svg("title", {}, `${point.values.join(", ")}: ${text(point[measure])}`)),
      ];
    });
  };
  const ticks = across.values.map((value, index) => index % labelEvery === 0 && label(x(index), plot.bottom + 17, value));
  const key = label((plot.left + plot.right) / 2, plot.bottom + 36, across.key);
  return card(
    title,
    legend(rows.map((row, series) => ({ name: `${rowKey}: ${row.name}`, colour: seriesColour(series) }))),
    chart(plot, title, yAxis(plot, y, text), ticks, key, rows.map(line)),
  );
}

/** The grid itself. A cell's shade goes by the logarithm of its measure. */
function heatCard(title, measure, text) {
  const logs = points.filter((point) => point.fits && point[measure] > 0).map((point) => Math.log(point[measure]));
  const [low, high] = logs.length > 0 ? [least(logs), -least(logs.map((log) => -log))] : [0, 0];
  const cell = (point) => {
    if (!point.fits) return h("td", { class: "number bad" }, point[measure] > 0 ? text(point[measure]) : "×");
    const heat = point[measure] > 0 ? (Math.log(point[measure]) - low) / (high - low || 1) : 0;
    const style = `background: color-mix(in oklab, var(--hot) ${Math.round(45 * heat)}%, var(--cold))`;
    return h("td", { class: "number", style }, text(point[measure]));
  };
  const header = [`${rowKey} \\ ${across.key}`, ...across.values].map((name, index) =>
    h("th", { class: index > 0 ? "number" : undefined, scope: "col" }, name));
  const body = rows.map((row) => h("tr", {}, h("th", { scope: "row" }, row.name), row.points.map(cell)));
  return card(title, h("table", { "aria-label": title }, h("thead", {}, h("tr", {}, header)), h("tbody", {}, body)));
}

const layout = [
  ...axes.map((axis, index) => ({ title: axis.key, cell: (point) => point.values[index] })),
  { title: "Fits", cell: (point) => h("span", { class: point.fits ? "good" : "bad" }, point.fits ? "yes" : "no") },
  numberColumn("Fullest tile", (point) => point.bytes, format.bytes),
  numberColumn("Cycles", (point) => point.cycles, format.count),
  numberColumn("Latency", (point) => point.latency, format.seconds),
  numberColumn("Runs a second", (point) => point.rate, format.rate),
  { title: "Bound by", cell: (point) => point.bound },
];
const isGrid = axes.length > 1;
document.title = `${data.model}, by ${axes.map((axis) => axis.key).join(" and ")}`;
document.body.append(
  h("header", {}, h("h1", {}, document.title),
    hint(`Red marks what does not fit${isGrid ? "" : ", and a dashed line the tile's memory"}.`)),
  h(
    "main",
    {},
    isGrid
      ? [lineCard("Latency", "latency", format.seconds),
        columns(heatCard("Latency at each point", "latency", format.seconds), heatCard("Fullest tile", "bytes", format.bytes))]
      : columns(barCard("Latency", "latency", format.seconds), barCard("Fullest tile", "bytes", format.bytes, true)),
    card(null, table(layout, points)),
  ),
);
