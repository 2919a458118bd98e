// Elements, tables and numbers. A model's names reach the page only as text nodes made here.
"use strict";

const data = JSON.parse(document.getElementById("data").textContent);

/** Fills an element. A function is a listener, and any child that is no node becomes text. */
function furnish(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value !== undefined) element.setAttribute(name, value);
  }
  return refill(element, children);
}

function refill(element, ...children) {
  element.replaceChildren();
  for (const child of children.flat(Infinity)) {
    if (child !== null && child !== undefined && child !== false) element.append(child);
  }
  return element;
}

const h = (tag, attributes = {}, ...children) =>
  furnish(document.createElement(tag), attributes, children);

const svg = (tag, attributes = {}, ...children) =>
  furnish(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const sum = (items, value = (item) => item) => items.reduce((all, item) => all + value(item), 0);
const greatest = (values) => values.reduce((a, b) => Math.max(a, b), 0);
const least = (values) => values.reduce((a, b) => Math.min(a, b));
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const descending = (items, value) => [...items].sort((a, b) => value(b) - value(a));

const format = {
  count: (value) => Math.round(value).toLocaleString("en-US"),
  short: (value) => String(Number(value.toPrecision(value >= 1000 ? 4 : 3))),
  rate: (value) => (value < 1000 ? format.short(value) : format.count(value)),
  scaled(value, base, units) {
    let unit = 0;
    for (; value >= base && unit + 1 < units.length; ++unit) value /= base;
    return `${format.short(value)} ${units[unit]}`;
  },
  bytes: (value) => format.scaled(value, 1024, ["B", "KiB", "MiB", "GiB", "TiB"]),
  seconds: (value) => format.scaled(value * 1e9, 1000, ["ns", "µs", "ms", "s"]),
  flops: (value) => format.scaled(value, 1000, ["", "k", "M", "G", "T", "P"]) + "FLOP/s",
  percent: (share) => `${(100 * share).toFixed(share > 0 && share < 0.1 ? 1 : 0)}%`,
};

const card = (title, ...children) =>
  h("section", { class: "card" }, title && h("h2", {}, title), children);
const columns = (...cards) => h("div", { class: "columns" }, cards);
const hint = (...text) => h("p", { class: "faint" }, text);
const link = (text, click) => h("button", { class: "link", click }, text);
const bullets = (items) => h("ul", {}, items.map((item) => h("li", {}, item)));
const facts = (pairs) =>
  h("dl", {}, pairs.map(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]));
const seriesColour = (index) => `var(--series-${index % 6})`;
const swatch = (colour) => h("span", { class: "swatch", style: `background: ${colour}` });

/** A bar of parts, each with a name, a value and a colour. `whole` is its full width. */
function stack(parts, whole) {
  const piece = ({ name, value, colour }) =>
    h("span", { title: name, style: `width: ${(100 * value) / (whole || 1)}%; background: ${colour}` });
  return h("div", { class: "stack" }, parts.filter((part) => part.value > 0).map(piece));
}

function legend(parts, text = () => "") {
  const entry = (part) => h("span", {}, swatch(part.colour), `${part.name} ${text(part.value)}`);
  return h("div", { class: "legend" }, parts.filter((part) => part.value !== 0).map(entry));
}

// A table's column has a title, and a cell for each row. One with a value can be sorted by it.
const numberColumn = (title, value, text) =>
  ({ title, value, class: "number", cell: (row) => (value(row) > 0 ? text(value(row)) : "") });

const tableRow = (layout, row) =>
  h("tr", {}, layout.map((column) => h("td", { class: column.class }, column.cell(row))));

/** Shows `limit` rows at a time, so that a model of any size stays quick. */
function table(layout, rows, limit = 50) {
  const body = h("tbody");
  const more = h("button", { class: "plain", click: showMore });
  let sorted = rows;

  function showMore() {
    const shown = body.children.length;
    const next = sorted.slice(shown, shown + Math.max(limit, shown));
    for (const row of next) body.append(tableRow(layout, row));
    more.textContent = `Show more of ${format.count(rows.length)}`;
    more.hidden = body.children.length === rows.length;
  }

  function sortBy(column, header) {
    const reverse = header.getAttribute("aria-sort") === "descending";
    for (const other of headers) other.removeAttribute("aria-sort");
    header.setAttribute("aria-sort", reverse ? "ascending" : "descending");
    sorted = descending(rows, (row) => (reverse ? -1 : 1) * column.value(row));
    refill(body);
    showMore();
  }

  const headers = layout.map((column) => {
    const click = () => sortBy(column, header);
    const title = column.value ? h("button", { click }, column.title) : column.title;
    const header = h("th", { class: column.class, scope: "col" }, title);
    return header;
  });
  showMore();
  return [h("table", {}, h("thead", {}, h("tr", {}, headers)), body), h("p", {}, more)];
}
