"""The profile's page, in a real browser."""

import json
import os
import re
import shutil

import numpy as np
import pytest
from click.testing import CliRunner

import ptile as pt
from ptile.cli import app
from ptile.isa.costs import CLOCK_HZ
from tests.support.common import ROOT, import_file, refused

MARKUP = "</script><img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("google-chrome")
    if not path:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs chromium on the PATH")
    from playwright.sync_api import sync_playwright

    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=quiet)


@pytest.fixture(scope="module")
def tab(browser):
    page, problems = browser.new_page(viewport={"width": 1300, "height": 800}, offline=True), []
    page.set_default_timeout(60_000)
    page.on("pageerror", problems.append)
    page.on("dialog", problems.append)
    page.on("request", lambda request: request.url.startswith("file:") or problems.append(request.url))
    return page, problems


@pytest.fixture
def page(tab):
    page, problems = tab
    problems.clear()
    yield page
    assert problems == []


@pytest.fixture
def show(page, tmp_path):
    def show(profile):
        profile.save(tmp_path / "page.html")
        page.goto((tmp_path / "page.html").as_uri())
        return profile

    return show


@pytest.fixture(scope="module")
def gemm():
    kernel = import_file(ROOT / "examples" / "gemm.py").gemm
    return kernel.profile(np.zeros((128, 256), "f4"), np.zeros((128, 512), "f2"), np.zeros((512, 256), "f2"))


@pytest.fixture(scope="module")
def attention():
    example = import_file(ROOT / "examples" / "flash_attention.py")
    return example.flash_attention.profile(*example.arguments(128, 384, 1))


def point(page, lane, cycle, part="work"):
    """Where in the window a cycle is, among the work or in the strip of the first lane with this pipe."""
    script = """([pipe, cycle, part]) => {
        const box = byId("timeline").getBoundingClientRect(), lane = lanes.find((each) => each.pipe === pipe);
        const y = part === "work" ? lane.top + WORK_TOP + WORK_HEIGHT / 2 : stripMiddle(lane);
        return [box.left + toX(cycle), box.top + y - byId("lanes").scrollTop];
    }"""
    return page.evaluate(script, [lane, cycle, part])


def pixel(page, x, y):
    script = """([x, y]) => {
        const canvas = byId("timeline"), box = canvas.getBoundingClientRect();
        return [...canvas.getContext("2d").getImageData(x - box.left, y - box.top, 1, 1).data];
    }"""
    return page.evaluate(script, [x, y])


def bars(profile, tmp_path, pipe):
    """The first core's work on a pipe, from the Perfetto trace: each slice's first and last cycle, and its line."""
    profile.save(tmp_path / "trace.json")
    records = [r for r in json.loads((tmp_path / "trace.json").read_text())["traceEvents"] if r["pid"] == 1]
    thread = next(r["tid"] for r in records if r["name"] == "thread_name" and r["args"]["name"] == pipe)
    slices = [r for r in records if r.get("cat") == "work" and r["tid"] == thread]
    cycles = CLOCK_HZ / 1e6
    return [(r["ts"] * cycles, (r["ts"] + r["dur"]) * cycles, os.path.basename(r["args"]["source"])) for r in slices]


def span(page):
    return [int(n.replace(",", "")) for n in re.match(r"Cycles (\S+) to ([\d,]+)", page.inner_text("#view")).groups()]


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)
    return page.inner_text("#details")


def chosen_line(page):
    return page.inner_text(".line.chosen").strip()


@pt.kernel
def copy(out, x):
    tile = pt.Tile(pt.f32, (64, 64))
    pt.tload(tile, x)  # </script><img src=x onerror=alert(1)>
    pt.set_wait_flag("MTE2", "MTE3")
    pt.tstore(out, tile)


def profile_copy():
    return copy.profile(*np.zeros((2, 64, 64), np.float32))


def test_users_text_stays_text(page, show):
    profile = show(profile_copy())
    assert f"{profile.cycles:,} cycles" in page.inner_text("h1") and page.inner_text("#limit") == profile.limit
    page.mouse.click(*point(page, "MTE2", 100))
    assert chosen_line(page) == f"pt.tload(tile, x)  # {MARKUP}"
    assert page.locator("img").count() == 0


def test_inline_in_a_notebook(browser):
    page = browser.new_page(offline=True)
    page.set_content(profile_copy()._repr_html_())
    assert "Nothing is picked" in page.frame_locator("iframe").locator("#details").inner_text()
    assert page.locator("img").count() == 0
    page.close()


def test_every_overlapping_bar_gives_its_own_line(page, show, attention, tmp_path):
    show(attention)
    loads = bars(attention, tmp_path, "MTE2")
    assert len(loads) == 38
    for first, last, line in loads:
        page.mouse.move(*point(page, "MTE2", (first + last) / 2))
        assert page.inner_text("#tip").splitlines()[1] == line


def test_every_fifo_arrow_starts_under_its_own_push(page, show, attention, tmp_path):
    show(attention)
    pushes = bars(attention, tmp_path, "FIX")
    script = """() => [...new Set(arrows.map((arrow) => arrow.set))]
        .filter((set) => set.lane.pipe === "FIX").sort((a, b) => a.end - b.end)
        .map((set) => [toCycle(shapeOf(set).left + 1), placeOf(set.site)])"""
    starts = page.evaluate(script)
    assert [line for _, line in starts] == [line for *_, line in pushes] and len(starts) == 24
    for cycle, line in starts:
        page.mouse.move(*point(page, "FIX", cycle))
        assert page.inner_text("#tip").splitlines()[1] == line


def test_the_pick_stays_marked_with_its_details_in_view(page, show, gemm, tmp_path):
    show(gemm)
    (first, last, line), _ = bars(gemm, tmp_path, "FIX")
    x, y = point(page, "FIX", (first + last) / 2)
    edge = point(page, "FIX", first)[0] - 1, y + 3
    before = pixel(page, *edge)
    page.mouse.click(x, y)
    page.mouse.move(5, 5)
    assert page.inner_text("#details").startswith("tstore runs on FIX") and line in page.inner_text("#details")
    assert "pt.tstore" in chosen_line(page) and page.is_hidden("#tip")
    assert pixel(page, *edge) == [0x1D, 0x24, 0x30, 255] != before
    assert press(page, "Escape").startswith("Nothing is picked") and pixel(page, *edge) == before


def test_a_stall_names_its_flag_and_leads_to_the_set(page, show, gemm, tmp_path):
    show(gemm)
    (first, last, _), _ = bars(gemm, tmp_path, "FIX")
    page.mouse.click(*point(page, "M", (first + last) / 2, "strip"))
    assert page.inner_text("#details h2") == "wait_flag: M waits for flag FIX -> M id 0"
    page.click("#details button:has-text('Set by')")
    assert chosen_line(page) == 'pt.set_flag("FIX", "M", 0)'
    assert press(page, "Enter").startswith("tstore runs on FIX")


def test_a_stall_at_a_fifo_leads_to_the_other_core(page, show, attention):
    show(attention)
    page.click("tr:has-text('FIFO `updates` from the cube core')")
    assert "tpop(updates" in chosen_line(page)
    page.click("#details button:has-text('on FIX of the cube core')")
    assert "tpush(updates" in chosen_line(page)


def test_an_arrow_is_drawn_when_its_start_is_out_of_sight(page, show, gemm):
    show(gemm)
    script = """() => {
        const { set, wait } = best(arrows, (arrow) => arrow.wait.right - arrow.set.right);
        show((set.right + wait.right) / 2, wait.right - set.right);
        return shapes.some((shape) => shape.event === set) && set.right < view.from;
    }"""
    assert page.evaluate(script)


def test_the_tables_are_whole_and_in_sight(page, show, attention):
    show(attention)
    assert page.locator("tr.row").first.bounding_box()["y"] < 700
    assert page.locator("tr.row:visible").count() == len(attention.stalls) > 8
    page.click("button:has-text('Critical path')")
    assert page.locator("tr.row:visible").count() == len(attention.critical_path)
    page.locator("tr.row:visible").first.hover()
    page.mouse.wheel(0, 300)
    page.wait_for_function("() => byId('panels').scrollTop > 0")
    assert span(page)[0] == 0


def test_buffers_are_drawn_to_their_capacity(page, show, gemm):
    show(gemm)
    page.click("button:has-text('Buffers')")
    mat = page.locator(".buffer:has(h3:has-text('Mat'))")
    assert "64 KiB used, 448 KiB free of 512 KiB" in mat.inner_text()
    frame, last = mat.locator(".capacity").bounding_box(), mat.locator(".used").last.bounding_box()
    assert (last["x"] + last["width"] - frame["x"]) / frame["width"] == pytest.approx(1 / 8, abs=0.005)
    show(profile_copy())
    assert "16 KiB used, 8 KiB reserved, 168 KiB free of 192 KiB" in page.text_content(".buffer")


def test_a_tile_is_found_by_its_name(page, show, attention):
    show(attention)
    page.keyboard.type("/peak_row")
    assert page.locator(".tile:visible b").all_inner_texts() == ["peak_row"] * 2  # one for each vector core
    assert page.inner_text("#details h2") == "peak_row: Vec f32 1x32 ND" and "peak_row = " in chosen_line(page)
    assert "(128 B) of Vec of AIV1" in press(page, "Enter", "ArrowDown")
    for name in ("decay_row", "weights", "tmp", "p"):
        page.fill("#search", name)
        assert page.inner_text("#details h2").startswith(f"{name}: ")
    page.fill("#search", "per_query()")  # where no name matches, the line that made the tile does
    assert page.locator(".tile:visible").count() == 2 * 8
    page.fill("#search", "absent")
    assert page.is_visible("#no-tile")


def test_the_keyboard_picks_and_follows_flags(page, show, gemm):
    show(gemm)
    assert press(page, "ArrowRight", "Home", "ArrowRight", "ArrowRight").startswith("tload runs on MTE2")
    assert "pt.tload(b_l1" in chosen_line(page)
    assert press(page, "ArrowDown", "ArrowDown", "ArrowDown", "End").startswith("tstore runs on FIX")
    wait = press(page, "ArrowLeft")
    assert wait.startswith("set_wait_flag: FIX waits for flag M -> FIX id 0")
    assert press(page, "Enter").startswith("set_wait_flag: M signals flag M -> FIX id 0")
    assert press(page, "Shift+Enter") == wait
    assert press(page, ",").startswith("set_flag: FIX signals flag FIX -> M id 0")
    assert press(page, "ArrowUp").startswith("wait_flag: M waits for flag FIX -> M id 0")


def test_the_keyboard_zooms_and_moves(page, show, gemm):
    show(gemm)
    whole = span(page)
    press(page, "+", "+")
    first, last = span(page)
    assert last - first == pytest.approx(whole[1] / 1.5**2, abs=2)
    press(page, "Shift+ArrowRight")
    assert span(page)[0] == pytest.approx(first + (last - first) / 5, abs=2)
    press(page, "ArrowRight", "f", "End")  # the view follows the pick
    assert span(page)[0] > whole[1] / 2 and span(page)[1] - span(page)[0] < whole[1] / 4
    press(page, "0", "?")
    assert span(page) == whole and page.is_visible("#help")


def test_the_keyboard_reaches_the_tables_the_source_and_other_cores(page, show, attention):
    show(attention)
    assert "vector core AIV1" in press(page, "ArrowRight", "PageDown", "PageDown")
    page.focus("#search")
    press(page, "Tab", "ArrowDown", "ArrowDown")
    assert chosen_line(page) == attention.stalls[1].location.text
    press(page, "Tab")
    assert page.evaluate("() => document.activeElement.textContent").startswith("Set by")
    page.focus("#source")
    press(page, "ArrowDown")
    assert int(page.get_attribute(".line.chosen", "data-line")) == attention.stalls[1].location.line + 1


def test_zoom_follows_the_size_of_a_wheel_step_and_a_drag_picks_nothing(page, show, gemm):
    show(gemm)
    x, y = point(page, "M", gemm.cycles / 2)
    page.mouse.move(x, y)
    shrunk = []
    for step in (4, 200):
        before = page.evaluate("() => view.span")
        page.mouse.wheel(0, -step)
        page.wait_for_function("(before) => view.span < before", arg=before)
        shrunk.append(np.log(before / page.evaluate("() => view.span")))
    assert shrunk[1] == pytest.approx(50 * shrunk[0]) and shrunk[0] < 0.02
    assert point(page, "M", gemm.cycles / 2)[0] == pytest.approx(x, abs=1)
    page.mouse.down()
    page.mouse.move(x + 50, y)
    page.mouse.up()
    assert point(page, "M", gemm.cycles / 2)[0] == pytest.approx(x + 50, abs=2)
    assert page.inner_text("#details").startswith("Nothing is picked")


def test_a_tooltip_stays_inside_a_small_window(page, show, gemm):
    page.set_viewport_size({"width": 520, "height": 560})
    show(gemm)
    page.mouse.move(*point(page, "M", gemm.cycles - 300, "strip"))
    tip = page.locator("#tip").bounding_box()
    page.set_viewport_size({"width": 1300, "height": 800})
    assert tip["width"] > 200 and tip["x"] >= 0 and tip["x"] + tip["width"] <= 520 and tip["y"] + tip["height"] <= 560


@pt.kernel
def racy(out, x):
    tile = pt.Tile(pt.f32, (64, 64))
    for trip in range(4):
        pt.tload(tile, x)
        if trip != 2:
            pt.set_wait_flag("MTE2", "MTE3")
        pt.tstore(out, tile)
        pt.pipe_barrier("ALL")


def test_both_accesses_of_a_race_are_marked_on_their_pipes(page, show, tmp_path):
    arguments = np.zeros((2, 64, 64), np.float32)
    profile = show(racy.profile(*arguments).with_findings(racy.check(*arguments)))
    for pipe in ("MTE2", "MTE3"):
        places = [point(page, pipe, first) for first, _, _ in bars(profile, tmp_path, pipe)]
        marked = [pixel(page, x - 1, y + 6) == [0xC4, 0x16, 0x7C, 255] for x, y in places]
        assert marked == [False, False, True, False]
    page.click(".finding")
    assert "error[race]: tstore may read `tile`" in page.inner_text("#details h2")
    page.click("#details button:has-text('MTE3 reads')")
    assert chosen_line(page) == "pt.tstore(out, tile)" and "Part of 1. error[race]" in page.inner_text("#details")
    with refused("operand", "takes a report"):
        profile.with_findings("no errors")


def test_the_command_checks_and_prints_json(page, tmp_path):
    words = ["profile", f"{__file__}:racy", "zeros:f32:64x64", "zeros:f32:64x64", "--json"]
    done = CliRunner().invoke(app, [*words, "--check", "-o", str(tmp_path / "page.html")])
    assert done.exit_code == 1 and json.loads(done.stdout)["check"]["findings"][0]["kind"] == "race"
    page.goto((tmp_path / "page.html").as_uri())
    assert page.locator(".finding:visible").count() == 1
    done = CliRunner().invoke(app, words)
    assert done.exit_code == 0 and json.loads(done.stdout)["cycles"] > 0


def test_a_long_run_shows_some_arrows_and_then_all(page, show):
    x = np.zeros((2_000, 64), np.float32)
    show(import_file(ROOT / "benchmarks" / "profiler.py").stream.profile(x.copy(), x))
    drawn = re.search(r"(\d+) of [\d,]+ arrows", page.inner_text("#view"))
    assert 10 < int(drawn[1]) <= 200
    page.mouse.move(*point(page, "V", 1000))
    page.mouse.wheel(0, -2500)
    page.wait_for_function("() => !byId('view').textContent.includes('arrows')")
