"""The profile's page, in a real browser."""

import os
import shutil

import numpy as np
import pytest

import ptile as pt
from tests.support.common import ROOT, import_file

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


@pytest.fixture
def page(browser):
    page, problems = browser.new_page(viewport={"width": 1300, "height": 800}, offline=True), []
    page.on("pageerror", problems.append)
    page.on("dialog", problems.append)
    page.on("request", lambda request: request.url.startswith("file:") or problems.append(request.url))
    yield page
    page.close()
    assert problems == []


@pt.kernel
def copy(out, x):
    tile = pt.Tile(pt.f32, (64, 64))
    pt.tload(tile, x)  # </script><img src=x onerror=alert(1)>
    pt.set_wait_flag("MTE2", "MTE3")
    pt.tstore(out, tile)


def profile_copy():
    return copy.profile(*np.zeros((2, 64, 64), np.float32))


def test_hover_click_and_zoom(page, tmp_path):
    profile = profile_copy()
    profile.save(tmp_path / "page.html")
    page.goto((tmp_path / "page.html").as_uri())
    assert f"{profile.cycles:,} cycles" in page.inner_text("h1")

    page.hover("#timeline", position={"x": 200, "y": 38})
    assert page.inner_text("#tip").startswith("tload runs on MTE2")
    page.click("#timeline", position={"x": 200, "y": 38})
    assert page.inner_text(".line.chosen").strip() == f"pt.tload(tile, x)  # {MARKUP}"
    assert page.locator("img").count() == 0

    page.hover("#memory", position={"x": 300, "y": 20})
    assert "tile: Vec f32 64x64 ND\nbytes 0 to 16,384" in page.inner_text("#tip")

    assert page.inner_text("#view").startswith("Cycles 0 to")
    page.mouse.wheel(0, -100)
    page.wait_for_function("() => !document.getElementById('view').textContent.startsWith('Cycles 0 to')")
    page.click("tr:has-text('tstore')")
    assert "pt.tstore" in page.inner_text(".line.chosen")


def test_inline_in_a_notebook(page):
    page.set_content(profile_copy()._repr_html_())
    assert "copy on a2a3" in page.frame_locator("iframe").locator("h1").inner_text()
    assert page.locator("img").count() == 0


def test_a_long_run(page, tmp_path):
    x = np.zeros((12_500, 64), np.float32)
    import_file(ROOT / "benchmarks" / "profiler.py").stream.profile(x.copy(), x).save(tmp_path / "long.html")
    page.goto((tmp_path / "long.html").as_uri())
    assert "Zoom in to see flags" in page.inner_text("#view")
    page.hover("#timeline", position={"x": 400, "y": 38})
    for _ in range(30):
        page.mouse.wheel(0, -100)
    page.wait_for_function("() => !document.getElementById('view').textContent.includes('Zoom in')")
