// Scales, axes and cursors for charts in SVG.
"use strict";

/** Maps [low, high] to [from, to]. `invert` goes back, and `ticks` are round values. */
function linearScale(low, high, from, to, unit = 1) {
  const span = high - low || 1;
  const scale = (value) => from + ((value - low) / span) * (to - from);
  scale.invert = (place) => low + ((place - from) / (to - from)) * span;
  const power = unit * 10 ** Math.floor(Math.log10(span / unit / 6));
  const step = power * [1, 2, 5, 10].find((factor) => span / (power * factor) <= 8);
  scale.ticks = [];
  for (let tick = Math.ceil(low / step); tick * step <= high; ++tick) scale.ticks.push(tick * step);
  return scale;
}

/** Widens [low, high] to powers of ten. */
function logScale(low, high, from, to) {
  const first = Math.floor(Math.log10(low));
  const last = Math.max(Math.ceil(Math.log10(high)), first + 1);
  const linear = linearScale(first, last, from, to);
  const scale = (value) => linear(Math.log10(value));
  scale.ticks = Array.from({ length: last - first + 1 }, (_, i) => 10 ** (first + i));
  return scale;
}

const byteScale = (high, from, to) =>
  linearScale(0, high, from, to, 1024 ** Math.floor(Math.log2(Math.max(high, 1)) / 10));

/** A chart's size, and the edges of its plot. */
const frame = (width, height, left = 84) =>
  ({ width, height, left, right: width - 28, top: 16, bottom: height - 42 });

const label = (x, y, text, anchor = "middle", style = undefined) =>
  svg("text", { x, y, "text-anchor": anchor, class: style }, text);

const rule = (style, x1, y1, x2, y2) => svg("line", { class: style, x1, y1, x2, y2 });
const box = (x, y, width, height) => `M${x} ${y}h${width}v${height}h${-width}z`;
const filled = (colour, path) => svg("path", { d: path, style: `fill: ${colour}` });

const xAxis = (plot, x, text, title) => [
  x.ticks.map((tick) => [
    rule("grid", x(tick), plot.top, x(tick), plot.bottom + 4),
    label(x(tick), plot.bottom + 17, text(tick)),
  ]),
  label((plot.left + plot.right) / 2, plot.bottom + 36, title),
];

const yAxis = (plot, y, text) =>
  y.ticks.map((tick) => [
    rule("grid", plot.left, y(tick), plot.right, y(tick)),
    label(plot.left - 6, y(tick) + 4, text(tick), "end"),
  ]);

const chart = (plot, title, ...marks) =>
  svg("svg", { viewBox: `0 0 ${plot.width} ${plot.height}`, role: "img", "aria-label": title }, marks);

/** Lets a chart take clicks, at its own coordinates, and the keys that `keys` has actions for. */
function makeInteractive(element, click, keys) {
  element.setAttribute("tabindex", 0);
  element.setAttribute("role", "application");
  element.addEventListener("click", (event) => {
    const toChart = element.getScreenCTM().inverse();
    click(new DOMPoint(event.clientX, event.clientY).matrixTransform(toChart));
  });
  element.addEventListener("keydown", (event) => {
    if (!Object.hasOwn(keys, event.key) || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    keys[event.key]();
  });
  return element;
}

/** The keys that move along a row of things, given what goes to one and which is the present one. */
const rowKeys = (go, present) => ({
  ArrowLeft: () => go(present() - 1),
  ArrowRight: () => go(present() + 1),
  PageUp: () => go(present() - 10),
  PageDown: () => go(present() + 10),
  Home: () => go(0),
  End: () => go(Infinity),
});
