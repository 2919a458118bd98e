"""The HTML pages, in headless Chromium."""

import csv
import json
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import small_models as models
from playwright.sync_api import expect, sync_playwright
from small_models import DIGITS, normal, save

import quadrel
from quadrel import graph as qg

VIEWS = ["Summary", "Tiles", "Live memory", "Timeline", "Scopes", "Codelets", "Ops"]
HOSTILE = [
    "</script><img src=x onerror=alert(1)>",
    "<!--<script>\"'`${x}{{data}}&amp;",
    "=cmd|' /C calc'!A0",
    "\x1b[2J*/\n#error \\",
]


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def show(browser, tmp_path):
    """Opens a page. The test fails if it logs, throws, opens a dialog or asks for another file."""
    context = browser.new_context(offline=True)
    context.set_default_timeout(10_000)
    faults = []

    def open_page(html):
        path = tmp_path / "shown.html"
        path.write_text(html)
        page = context.new_page()
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda fault: faults.append(str(fault)))
        page.on("request", lambda asked: asked.url == path.as_uri() or faults.append(asked.url))
        page.goto(path.as_uri())
        return page

    yield open_page
    context.close()
    assert faults == []


def visit(page, view):
    page.get_by_role("tab", name=view, exact=True).click()
    return page.get_by_role("tabpanel", name=view)


def column(table, title):
    """A column of whole numbers."""
    at = table.locator("th").all_inner_texts().index(title) + 1
    cells = table.locator(f"td:nth-child({at})").all_inner_texts()
    return [int(cell.replace(",", "") or 0) for cell in cells]


def assert_adds_up(page, report):
    total = report["cycles"]["total"]
    assert sum(column(visit(page, "Ops").locator("table"), "Cycles")) == total
    assert sum(column(visit(page, "Codelets").locator("table"), "Cycles")) == total
    assert column(visit(page, "Scopes").locator("table"), "Cycles")[0] == total
    peaks = report["memory"]["tile_peak_bytes"]
    assert page.evaluate("devices.map((device) => device.peaks)") == peaks
    panel = visit(page, "Tiles")
    last = max(chip for chip, tiles in enumerate(peaks) if any(tiles))
    for chip, tile in ((0, 0), (last, len(peaks[0]) - 1)):
        for field, value in (("Chip", chip), ("Tile", tile))[len(peaks) == 1 :]:
            panel.get_by_label(field, exact=True).fill(str(value))
            page.keyboard.press("Enter")
        assert sum(column(panel.locator("table").first, "Bytes")) == peaks[chip][tile]
    assert page.evaluate("greatest(chips.map((chip) => chip.steps.at(-1).end))") == total
    # On every tile, the tensors add up to the weights, and fit the room for temporaries.
    assert page.evaluate("""busyDevices.every((device) => device.peaks.every((peak, tile) => {
        const life = lifeOf({ device, tile });
        return sum(kindParts({ device, tile }), (part) => part.value) === peak
            && life.weights.includes(bytesOn(device, "weights")[tile])
            && life.totals[life.peak] <= peak; }))""")
    for view in VIEWS:
        assert not re.search("NaN|undefined|Infinity", visit(page, view).inner_html()), view


def test_the_figures_add_up(command, tmp_path, show):
    report = command.json("check", DIGITS, "--dim", "batch=64", "--report", "out.html")
    page = show((tmp_path / "out.html").read_text())
    expect(page.locator("h1")).to_have_text("digits/model.onnx fits gc200")
    expect(page.get_by_role("tabpanel")).to_contain_text(f"{report['cycles']['total']:,} cycles")
    assert_adds_up(page, report)


@pytest.mark.parametrize(
    ("model", "inputs"),
    [
        (models.counted_loop(), {"trips": 5, "x": normal(32)}),
        (models.counted_loop(), {"trips": 0, "x": normal(32)}),
        (models.nonzero(), {"x": np.arange(8, dtype=np.float32)}),
    ],
    ids=["loop", "no trips", "segments"],
)
def test_a_run_that_data_steers(show, tiny_chip, model, inputs):
    session = quadrel.InferenceSession(model, target=tiny_chip)
    session.run(None, inputs)
    assert_adds_up(show(session.report().to_html()), session.report().to_dict())


@pytest.mark.parametrize("way", models.SPREADS.values(), ids=models.SPREADS)
def test_a_model_that_is_larger_than_a_chip(show, tiny_chip, way):
    report = quadrel.check(models.deep(), target=tiny_chip, dims={"batch": 16}, **way)
    assert report.fits
    page = show(report.to_html())
    assert_adds_up(page, report.to_dict())
    assert page.evaluate("ops.every((op) => op.shareOfPeak <= 1)")
    is_streamed = report.to_dict()["memory"]["streaming_bytes"] > 0
    assert ("in flight" in visit(page, "Timeline").text_content()) == is_streamed


def test_each_chip_of_a_pipeline_can_be_chosen(show, tiny_chip):
    way = models.SPREADS["pipeline"]
    page = show(quadrel.check(models.deep(), target=tiny_chip, dims={"batch": 16}, **way).to_html())
    panel = page.get_by_role("tabpanel")
    panel.get_by_role("button", name="Chip 1", exact=True).click()
    expect(panel).to_contain_text("of chip 1 holds")
    pod = panel.get_by_label("Memory on each chip")
    pod.press("ArrowRight")
    expect(panel).to_contain_text("of chip 2 holds")
    pod.click(position={"x": 4, "y": 4})
    expect(panel).to_contain_text("Tile 0 of chip 0 holds")
    chips = visit(page, "Timeline").get_by_label("The timeline of every chip")
    for key in ["ArrowDown"] * 4 + ["Home"]:
        chips.press(key)
    expect(panel).to_contain_text("Step 0 of chip 3")


def test_a_hand_written_graph(show):
    graph = qg.Graph(qg.Device(num_ipus=2, tiles_per_ipu=8))
    source, copy = (graph.add_variable(qg.FLOAT, [100], name) for name in ("source", "copy"))
    graph.set_tile_mapping(source[:60], 0)
    graph.set_tile_mapping(source[60:], 15)
    graph.set_tile_mapping(copy, 15)
    report = qg.check_graph(graph, qg.Copy(source, copy))
    page = show(report.to_html())
    views = page.get_by_role("tab").all_inner_texts()
    assert views == VIEWS
    for view in views:
        assert not re.search("NaN|undefined|Infinity", visit(page, view).inner_html()), view
    panel = visit(page, "Tiles")
    expect(panel).to_contain_text("Tile 7 of chip 1 holds")
    kinds, tensors = panel.locator("table").all()
    assert sum(column(kinds, "Bytes")) == report.to_dict()["memory"]["tile_peak_bytes"][1][7]
    cells = ["copy", "variable", "400 B", "source", "variable", "160 B"]
    assert tensors.locator("td").all_inner_texts() == cells


@pytest.mark.parametrize("first", [0, 4])
def test_a_library_call_has_temporaries_on_any_tiles(show, first):
    graph = qg.Graph(qg.Device(num_ipus=1, tiles_per_ipu=8))
    part = graph.create_virtual_graph(first, first + 4)
    x = part.add_variable(qg.FLOAT, [32, 32], "x")
    part.set_tile_mapping(x, 0)
    steps = qg.Sequence()
    qg.mat_mul(part, x, x, steps)
    panel = visit(show(qg.check_graph(graph, steps).to_html()), "Live memory")
    expect(panel.locator("table").first).to_contain_text("temporary")
    panel.get_by_label("Tile", exact=True).fill(str((first + 4) % 8))
    panel.get_by_label("Tile", exact=True).press("Enter")
    expect(panel.locator("table").first).not_to_contain_text("temporary")


def test_a_run_on_a_gpu(show, tmp_path):
    program, library = tmp_path / "report", models.BUILD / "lib"
    flags = ["-std=c++20", f"-I{models.ROOT}", f"-I{models.ROOT}/include", "-o", program]
    flags += [f"-L{library}", f"-Wl,-rpath,{library}", "-lquadrel"]
    subprocess.check_call(["clang++-22", Path(__file__).with_name("GpuReport.cpp"), *flags])

    page = show(subprocess.check_output([program], text=True))
    views = page.get_by_role("tab").all_inner_texts()
    assert views == ["Summary", "Timeline", "Scopes", "Kernels", "Ops"]
    for view in views:
        assert not re.search("NaN|undefined|Infinity", visit(page, view).inner_html()), view
    # The second kernel overlaps the first, and a microsecond passes before the third.
    rows = visit(page, "Kernels").locator("td:nth-child(-n+2)").all_inner_texts()
    assert rows == ["gemm", "5 µs", "rows", "2 µs", "(idle)", "1 µs"]

    events = json.loads(subprocess.check_output([program, "trace"]))["traceEvents"]
    slices = [(e["name"], e["tid"], e["ts"], e["dur"]) for e in events if e["ph"] == "X"]
    assert slices == [("/up/MatMul", 1, 0, 3), ("/down/MatMul", 2, 2.5, 2.5), ("/Softmax", 3, 6, 2)]


def test_a_program_with_nothing_to_do(show):
    page = show(quadrel.check(models.identity("float", "0")).to_html())
    for view in VIEWS:
        assert not re.search("NaN|undefined|Infinity", visit(page, view).inner_html()), view


@pytest.mark.parametrize("verb", ["check", "run"])
def test_a_model_that_does_not_fit(command, tmp_path, show, mlp, tiny_chip, verb):
    flags = ["--dim", "batch=4096", "--target", tiny_chip, "--report", "out.html"]
    flags += ["--streaming", "off"]
    report = command.json(verb, mlp, *flags, status=3)
    failure = report["failure"]
    page = show((tmp_path / "out.html").read_text())
    expect(page.locator("h1")).to_contain_text("does not fit")
    expect(page.get_by_role("tabpanel")).to_contain_text("it fits with --dim batch=")
    page.get_by_role("button", name=f"Tile {failure['tile']}", exact=True).click()
    panel = page.get_by_role("tabpanel", name="Live memory")
    expect(panel).to_contain_text(f"During {failure['op']}")
    expect(panel).to_contain_text(failure["largest"][0]["name"])
    expect(visit(page, "Tiles")).to_contain_text("over 64 KiB")
    assert_adds_up(page, report)


def test_the_keyboard_reaches_every_view_and_chart(show):
    page = show(quadrel.check(models.layers(), dims={"batch": 256}).to_html())
    panel = page.get_by_role("tabpanel")
    page.keyboard.press("Tab")
    for view in [*VIEWS[1:], VIEWS[0]]:
        page.keyboard.press("ArrowRight")
        expect(panel).to_have_attribute("aria-label", view)
    for view, keys, words in [
        ("Tiles", ["Home", "ArrowRight", "ArrowDown"], "Tile 65 holds"),
        ("Live memory", ["Home", "ArrowRight"], "Step 1"),
        ("Timeline", ["+", "Home", "ArrowRight", "ArrowRight", "-"], "Step 2"),
    ]:
        visit(page, view).get_by_role("application").focus()
        for key in keys:
            page.keyboard.press(key)
        expect(panel).to_contain_text(words)


def test_a_click_finds_its_tile(show):
    page = show(quadrel.check(models.layers(), dims={"batch": 256}).to_html())
    panel = visit(page, "Tiles")
    cell = panel.locator("svg").bounding_box()["width"] / 64
    panel.locator("svg").click(position={"x": 5.5 * cell, "y": 2.5 * cell})
    expect(panel).to_contain_text(f"Tile {2 * 64 + 5} holds")


def test_scopes_follow_the_models_modules(show):
    report = quadrel.check(models.layers(), dims={"batch": 8})
    listed = {node for op in report.to_dict()["ops"] for node in op["nodes"]}
    assert listed >= {node.name for node in models.layers().graph.node}
    page = show(report.to_html())
    panel = visit(page, "Scopes")
    for name in ("encoder", "up", "/encoder/up/MatMul"):
        button = panel.get_by_text(name, exact=True)
        if button.get_attribute("aria-expanded") != "true":
            button.press("Enter")
    details = page.get_by_role("tabpanel", name="Ops").locator("dl")
    expect(details).to_contain_text("/encoder/up/Relu")
    expect(details).to_contain_text("of its peak")


def test_scopes_follow_pytorchs_metadata(show):
    model = models.perceptron()
    scopes = "['', 'blocks', 'blocks.3', 'blocks.3.dense', 'linear']"
    model.graph.node[0].metadata_props.add(key="pkg.torch.onnx.name_scopes", value=scopes)
    page = show(quadrel.check(model, dims={"batch": 1}).to_html())
    visit(page, "Scopes").get_by_text("blocks.3", exact=True).press("Enter")
    expect(page.get_by_text("dense", exact=True)).to_be_visible()


def test_it_follows_the_theme(show):
    page = show(quadrel.check(DIGITS, dims={"batch": 1}).to_html())
    for scheme, is_light in (("light", True), ("dark", False)):
        page.emulate_media(color_scheme=scheme)
        colour = page.evaluate("getComputedStyle(document.body).backgroundColor")
        assert (int(re.findall(r"\d+", colour)[0]) > 128) == is_light


def test_it_shows_in_a_notebook(show):
    page = show(quadrel.check(DIGITS, dims={"batch": 1})._repr_html_())
    expect(visit(page.frame_locator("iframe"), "Tiles")).to_contain_text("Each tile at its peak")


def test_a_sweep_is_plotted(command, tmp_path, show, mlp, tiny_chip):
    sweep = ["--streaming", "off", "--sweep", "batch=1,64,100000", "--report", "out.html"]
    reports = command.json("check", mlp, "--target", tiny_chip, *sweep)
    page = show((tmp_path / "out.html").read_text())
    cycles = [report["cycles"]["total"] for report in reports]
    assert column(page.locator("table"), "Cycles") == [*cycles[:2], 0]
    bars = page.get_by_role("img", name="Latency").locator("path").all()
    heights = [bar.bounding_box()["height"] for bar in bars]
    assert heights[1] / heights[0] == pytest.approx(cycles[1] / cycles[0], rel=0.02)


def test_a_grid_is_plotted(command, tmp_path, show, mlp, tiny_chip):
    sweeps = ["--sweep", "tiles=2,4", "--sweep", "batch=1,64,100000", "--report", "out.html"]
    reports = command.json("check", mlp, "--target", tiny_chip, "--streaming", "off", *sweeps)
    page = show((tmp_path / "out.html").read_text())
    cycles = [report["cycles"]["total"] * report["fits"] for report in reports]
    assert column(page.locator("table").last, "Cycles") == cycles
    cells = page.get_by_role("table", name="Latency at each point").locator("td").all_inner_texts()
    assert [cell.endswith("s") for cell in cells] == [report["fits"] for report in reports]
    dots = page.get_by_role("img", name="Latency").locator("circle").all()
    heights = [-dot.bounding_box()["y"] for dot in dots]
    assert np.argsort(heights).tolist() == np.argsort([one for one in cycles if one]).tolist()


def test_the_summary_has_the_texts_advice(show, tiny_chip):
    report = quadrel.check(models.deep(), target=tiny_chip, dims={"batch": 16}, advice="all")
    figures = report.to_dict()
    panel = show(report.to_html()).get_by_role("tabpanel")
    lines = panel.locator("h3:text('Advice') + ul li").all_inner_texts()
    assert [line.split(":")[0] for line in lines] == [one["flags"] for one in report.advice]
    assert all(line in str(report) for line in lines)
    expect(panel).to_contain_text(f"It is bound by {figures['bound_by']}")
    kinds = panel.locator("section", has_text="By kind of op").locator("table")
    assert column(kinds, "Cycles") == [total["cycles"] for total in figures["op_kinds"].values()]


@pytest.mark.parametrize("name", HOSTILE, ids=["script", "quotes", "formula", "escapes"])
def test_a_name_stays_text(command, tmp_path, show, name):
    model = models.renamed(models.perceptron(), x=f"{name}x", w1=f"{name}w")
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = name
    model.graph.node[0].name = name
    path = save(model, tmp_path / "<b>.onnx")
    flags = [path, f"--dim={name}=2"]

    text = command("check", *flags, "--report", "out.html", "--trace", "trace.json").stdout
    assert "\x1b" not in text
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert name in {event["name"] for event in events}
    page = show((tmp_path / "out.html").read_text())
    for view in VIEWS:
        visit(page, view)
        assert page.locator("img, b").count() == 0
    assert name in page.locator("td button").all_text_contents()

    command("check", path, f"--sweep={name}=1,2", "--csv", "t.csv", "--report", "sweep.html")
    with open(tmp_path / "t.csv", newline="") as file:
        header, *rows = csv.reader(file)
    assert (header[0], len(rows)) == (f"'{name}" if name.startswith("=") else name, 2)
    page = show((tmp_path / "sweep.html").read_text())
    assert page.locator("th").first.text_content() == name

    # The compiler sees the same source, whatever the name.
    command("compile", *flags, "--emit", "cuda", "-o", "hostile.cu")
    plain = save(models.perceptron(), tmp_path / "plain.onnx")
    command("compile", plain, "--dim", "batch=2", "--emit", "cuda", "-o", "plain.cu")
    assert code_of(tmp_path / "hostile.cu") == code_of(tmp_path / "plain.cu")


def code_of(path):
    return re.sub(r"//.*", "", path.read_text().replace("\\\n", ""))
