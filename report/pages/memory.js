// The views of memory: every tile at its peak, and one tile along the program.
"use strict";

const tensorTable = (rows) =>
  table(
    [
      { title: "Tensor", cell: (row) => row.name },
      { title: "Kind", class: "number", cell: (row) => (row.isWeight ? weightsKind.slice(0, -1) : "temporary") },
      numberColumn("Size", (row) => row.bytes, format.bytes),
    ],
    rows,
    12,
  );

/** Fields for the chosen place. `move` goes to one, within the devices that are not idle. */
function placePicker(draw) {
  const field = (max, to) =>
    h("input", { type: "number", min: 0, max, change: (event) => move(...to(Math.round(Number(event.target.value)))) });
  const chip = field(busyDevices.length - 1, (value) => [value, chosen.place.tile]);
  const tile = field(target.tiles - 1, (value) => [chosen.place.device.index, value]);
  function move(device, to) {
    chip.value = clamp(device, 0, busyDevices.length - 1);
    tile.value = clamp(to, 0, target.tiles - 1);
    draw((chosen.place = { device: devices[chip.value], tile: Number(tile.value) }));
  }
  const go = (place) => move(place.device.index, place.tile);
  return { move, go, fields: [isPod && h("label", {}, "Chip ", chip), h("label", {}, "Tile ", tile)] };
}

const tilesAcross = Math.max(16, 2 ** Math.round(Math.log2(target.tiles * 3) / 2));
const tilesDown = Math.ceil(target.tiles / tilesAcross);

/** Shades the bytes of one kind, or of all, on one scale for every device. */
function heatScale(name) {
  const shades = 24;
  const rows = [...new Set(busyDevices.map((device) => bytesOn(device, name)))];
  const [low, high] = [least(rows.map(least)), greatest(rows.map(greatest))];
  const isOver = (value) => !kindNamed(name) && value > target.tile_bytes;
  const over = sum(busyDevices, (device) => bytesOn(device, name).filter(isOver).length);
  return {
    shadesOn: (device) => bytesOn(device, name).map((value) => (isOver(value) ? shades + 1 : Math.round((shades * (value - low)) / (high - low || 1)))),
    colour: (shade) => (shade > shades ? "var(--bad)" : `color-mix(in oklab, var(--hot) ${(100 * shade) / shades}%, var(--cold))`),
    key: [
      h("span", {}, format.bytes(low), h("span", { class: "swatch ramp" }), format.bytes(high)),
      over > 0 && h("span", {}, swatch("var(--bad)"), `${format.count(over)} over ${format.bytes(target.tile_bytes)}`),
    ],
  };
}

/** A path for each shade, with a tile as the unit. With no `gap`, neighbours of a shade join. */
function heatMarks(scale, corners, gap) {
  const paths = [];
  for (const [device, [left, top]] of corners) {
    const shades = scale.shadesOn(device);
    for (let tile = 0, next = 1; tile < shades.length; tile = next++) {
      while (gap === 0 && next % tilesAcross > 0 && shades[next] === shades[tile]) ++next;
      const cell = box(left + (tile % tilesAcross), top + Math.floor(tile / tilesAcross), next - tile - gap, 1 - gap);
      paths[shades[tile]] = (paths[shades[tile]] ?? "") + cell;
    }
  }
  return paths.map((path, shade) => filled(scale.colour(shade), path));
}

/** A chart of `width` by `height` tiles, with a cursor. `click` is given a place in those units. */
function tileChart(title, width, height, click, keys) {
  const [cells, cursor] = [svg("g"), svg("path", { class: "cursor bold" })];
  const unit = 1000 / width;
  const marks = svg("g", { transform: `translate(2 2) scale(${unit})` }, cells, cursor);
  const at = (point, limit) => clamp(Math.floor((point - 2) / unit), 0, limit - 1);
  const element = makeInteractive(chart({ width: 1004, height: height * unit + 4 }, title, marks),
    ({ x, y }) => click(at(x, width), at(y, height)), keys);
  return { element, cells, mark: (...edges) => cursor.setAttribute("d", box(...edges)) };
}

const gridKeys = (go, present, across) =>
  ({ ...rowKeys(go, present), ArrowUp: () => go(present() - across), ArrowDown: () => go(present() + across) });

/** Every device, small. An idle one is an outline. */
function podMap(picker) {
  const across = Math.max(4, 2 ** Math.ceil(Math.log2(devices.length) / 2));
  const gap = tilesAcross / 16;
  const [width, height] = [tilesAcross + gap, tilesDown + gap];
  const corner = ({ index }) => [(index % across) * width, Math.floor(index / across) * height];
  const click = (x, y) => picker.move(Math.floor(y / height) * across + Math.floor(x / width),
    Math.min(y % height, tilesDown - 1) * tilesAcross + Math.min(x % width, tilesAcross - 1));
  const keys = gridKeys((device) => picker.move(device, chosen.place.tile), () => chosen.place.device.index, across);
  const map = tileChart("Memory on each chip", across * width - gap, Math.ceil(devices.length / across) * height - gap, click, keys);
  const outline = (device) => box(...corner(device), tilesAcross, tilesDown);
  return {
    element: map.element,
    mark: (device) => map.mark(...corner(device), tilesAcross, tilesDown),
    shade: (scale) => refill(map.cells, svg("path", { class: "idle", d: devices.map(outline).join("") }),
      svg("g", { "shape-rendering": "crispEdges" }, heatMarks(scale, busyDevices.map((device) => [device, corner(device)]), 0))),
  };
}

function tileDetails(place) {
  const title = `Tile ${placeName(place)} holds ${format.bytes(peakAt(place))}`;
  if (!hasKinds) return card(title);
  const life = hasProgram && lifeOf(place);
  const parts = kindParts(place);
  const gaps = life && bytesOn(place.device, "temporaries")[place.tile] - (life.temporaries[life.peak] ?? 0);
  const byKind = [
    { title: "Kind", cell: (part) => [swatch(part.colour), part.name] },
    numberColumn("Bytes", (part) => part.value, format.count),
    numberColumn("Share of the tile", (part) => part.value / target.tile_bytes, format.percent),
  ];
  return [
    card(
      title,
      stack(parts, Math.max(target.tile_bytes, peakAt(place))),
      table(byKind, parts),
      gaps > 0 && hint(`Of the room for temporaries, ${format.bytes(gaps)} is gaps between them at the peak.`),
      life && link("See it along the program", () => showView("Live memory")),
    ),
    card("Its tensors at the peak", tensorTable(life ? life.liveAt(life.peak) : descending(tensorsAt(place), (each) => each.bytes))),
  ];
}

function tilesView() {
  const key = h("span", { class: "legend" });
  const details = h("div", { class: "columns", "aria-live": "polite" });
  const picker = placePicker(draw);
  const toTile = (tile) => picker.move(chosen.place.device.index, tile);
  const map = tileChart("Memory on each tile", tilesAcross, tilesDown, (x, y) => toTile(y * tilesAcross + x),
    gridKeys(toTile, () => chosen.place.tile, tilesAcross));
  const pod = isPod ? podMap(picker) : undefined;
  const title = h("h3");
  let scale;

  function draw(place) {
    const { device, tile } = place;
    refill(title, `Chip ${device.index}`, device.chip.index !== device.index && `, a replica of chip ${device.chip.index}`);
    refill(map.cells, heatMarks(scale, [[device, [0, 0]]], 0.1));
    map.mark((tile % tilesAcross) - 0.05, Math.floor(tile / tilesAcross) - 0.05, 1, 1);
    pod?.mark(device);
    refill(details, tileDetails(place));
  }

  function shadeBy(name) {
    scale = heatScale(name);
    refill(key, scale.key);
    pod?.shade(scale);
    picker.go(chosen.place);
  }

  const names = ["everything", ...kinds.map((kind) => kind.name)];
  const select = h("select", { change: (event) => shadeBy(event.target.value) }, names.map((name) => h("option", {}, name)));
  shadeBy(names[0]);
  return [
    card(
      "Each tile at its peak",
      h("div", { class: "controls" }, h("label", {}, "Shade by ", select), picker.fields, key),
      pod && [pod.element, title],
      map.element,
      hint("Click a tile, or move with the arrow keys."),
    ),
    details,
  ];
}

function liveMarks(life, plot, x) {
  const high = Math.max(peakAt(chosen.place), 1);
  // A nearly empty tile would be a sliver under its limit.
  const showsLimit = high > target.tile_bytes / 4;
  const y = byteScale(1.08 * (showsLimit ? Math.max(high, target.tile_bytes) : high), plot.bottom, plot.top);
  const area = (colour, values) => {
    const edge = values.map((bytes, step) => `V${y(bytes)}H${x(step + 1)}`).join("");
    return filled(colour, `M${x(0)} ${y(0)}${edge}V${y(0)}z`);
  };
  const [peakX, peakY] = [x(life.peak + 0.5), y(life.totals[life.peak])];
  const toLeft = peakX > plot.width / 2;
  return [
    xAxis(plot, x, (step) => (Number.isInteger(step) ? step : ""), "step"),
    yAxis(plot, y, format.bytes),
    area(kindNamed("temporaries").colour, life.totals),
    area(kindNamed(weightsKind).colour, life.weights.map((bytes) => bytes + life.fixed)),
    area(seriesColour(5), life.totals.map(() => life.fixed)),
    showsLimit && [
      rule("limit", plot.left, y(target.tile_bytes), plot.right, y(target.tile_bytes)),
      label(toLeft ? plot.left + 6 : plot.right, y(target.tile_bytes) - 5, "the tile's memory", toLeft ? "start" : "end", "strong bad"),
    ],
    svg("circle", { cx: peakX, cy: peakY, r: 4, style: "fill: var(--ink)" }),
    label(peakX + (toLeft ? -8 : 8), peakY - 6, `peak ${format.bytes(life.totals[life.peak])}`, toLeft ? "end" : "start", "strong"),
  ];
}

function liveView() {
  const plot = frame(1100, 300);
  const marks = svg("g");
  const cursor = svg("path", { class: "cursor" });
  const details = h("div", { "aria-live": "polite" });
  const picker = placePicker(draw);
  let life;
  let x;
  let at;

  function chooseStep(step) {
    const { steps } = life;
    if (steps.length === 0) return refill(details, card(null, "The program has no steps."));
    at = clamp(step, 0, steps.length - 1);
    cursor.setAttribute("d", `M${x(at + 0.5)} ${plot.top}V${plot.bottom}`);
    const title = `Step ${at}${at === life.peak ? ", the peak" : ""}: ${format.bytes(life.totals[at])} live`;
    const live = life.liveAt(at);
    refill(details, card(title, h("p", {}, "During ", opLink(steps[at].op), scopeNote(steps[at].op))), columns(
      card(`Temporaries, ${format.bytes(life.temporaries[at])}`, tensorTable(live.filter((each) => !each.isWeight))),
      card(`${weightsKind === "weights" ? "Weights" : "Variables"}, ${format.bytes(life.weights[at])}`, tensorTable(live.filter((each) => each.isWeight))),
    ));
  }

  function draw(place) {
    life = lifeOf(place);
    x = linearScale(0, life.steps.length, plot.left, plot.right);
    refill(marks, life.steps.length > 0 && liveMarks(life, plot, x));
    chooseStep(life.peak);
  }

  picker.go(chosen.place);
  const layers = [kindNamed("temporaries"), kindNamed(weightsKind), { name: "code, state and stacks", colour: seriesColour(5) }];
  return [
    card(
      "One tile along the program",
      h("div", { class: "controls" }, picker.fields, link("The fullest", () => picker.go(fullestPlace)), legend(layers)),
      makeInteractive(chart(plot, "Live memory at each step", marks, cursor),
        (point) => chooseStep(Math.floor(x.invert(point.x))), rowKeys(chooseStep, () => at)),
      hint("Click a step, or move with the arrow keys. A tile needs more than its live peak where packing leaves gaps."),
    ),
    details,
  ];
}
