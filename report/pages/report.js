// The report's heading, and the tabs that lead to its views.
"use strict";

const views = {
  Summary: onGpu ? gpuSummaryView : summaryView,
  Tiles: !onGpu && tilesView,
  "Live memory": hasProgram && liveView,
  Timeline: timelineView,
  Scopes: scopesView,
  Codelets: hasProgram && codeletsView,
  Kernels: onGpu && codeletsView,
  Ops: opsView,
};
const viewNames = Object.keys(views).filter((name) => views[name]);
const panel = h("main", { role: "tabpanel" });
const tabs = viewNames.map((name, index) => {
  const keys = { ArrowLeft: index - 1, ArrowRight: (index + 1) % viewNames.length, Home: 0, End: -1 };
  const keydown = (event) => Object.hasOwn(keys, event.key) && showView(viewNames.at(keys[event.key]));
  return h("button", { role: "tab", click: () => showView(name), keydown }, name);
});

function drawView(name) {
  for (const tab of tabs) {
    tab.setAttribute("aria-selected", tab.textContent === name);
    tab.tabIndex = tab.textContent === name ? 0 : -1;
  }
  panel.setAttribute("aria-label", name);
  refill(panel, views[name]());
}

/** Goes to a view, with a place, an op or a step chosen in it. */
function showView(name, choices = {}) {
  Object.assign(chosen, choices);
  drawView(name);
  tabs[viewNames.indexOf(name)].focus();
}

const verdict = `${onGpu ? "on" : report.fits ? "fits" : "does not fit"} ${target.name}`;
document.title = `${data.model} ${verdict}`;
document.body.append(
  h(
    "header",
    {},
    h("h1", {}, h("bdi", {}, data.model || "The model"), " ", h("span", { class: report.fits ? "good" : "bad" }, verdict)),
    !onGpu && h("div", { class: "faint" }, isPod && `${devices.length} chips, each `, `${format.count(target.tiles)} tiles of ${format.bytes(target.tile_bytes)} at ${target.clock_hz / 1e9} GHz`),
  ),
  h("nav", { role: "tablist" }, tabs),
  panel,
);
drawView(viewNames[0]);
