// The page of `check --sweep`: a plot of each measure, and their table.
"use strict";

const points = data.values.map((value, index) => {
  const report = data.reports[index];
  const ifFits = (measure) => (report.fits ? measure : 0);
  return {
    value,
    fits: report.fits,
    bytes: greatest(report.memory.tile_peak_bytes.flat()),
    room: report.target.tile_bytes,
    cycles: ifFits(report.cycles.total),
    latency: ifFits(report.latency_s),
    rate: ifFits(report.runs_per_s),
  };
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
      index % labelEvery === 0 && label(left + width / 2, plot.bottom + 17, point.value),
    ];
  };
  const key = label((plot.left + plot.right) / 2, plot.bottom + 36, data.key);
  return card(title, chart(plot, title, yAxis(plot, y, text), points.map(bar), key));
}

const layout = [
  { title: data.key, cell: (point) => point.value },
  { title: "Fits", cell: (point) => h("span", { class: point.fits ? "good" : "bad" }, point.fits ? "yes" : "no") },
  numberColumn("Fullest tile", (point) => point.bytes, format.bytes),
  numberColumn("Cycles", (point) => point.cycles, format.count),
  numberColumn("Latency", (point) => point.latency, format.seconds),
  numberColumn("Runs a second", (point) => point.rate, format.rate),
];
document.title = `${data.model}, by ${data.key}`;
document.body.append(
  h("header", {}, h("h1", {}, document.title), hint("Red marks what does not fit, and a dashed line the tile's memory.")),
  h(
    "main",
    {},
    columns(barCard("Latency", "latency", format.seconds), barCard("Fullest tile", "bytes", format.bytes, true)),
    card(null, table(layout, points)),
  ),
);
