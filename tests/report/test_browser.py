"""A reader's way through the page, in Chromium."""

import shutil
import xml.etree.ElementTree as ET

import pytest

from evoharness.report import build
from tests.support.reports import AGENT, EVOLVER, MARKUP, marked_up_study

playwright = pytest.importorskip("playwright.sync_api", reason="needs the `dev` extra")
expect = playwright.expect
pytestmark = pytest.mark.slow

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-sync"]


@pytest.fixture(scope="module")
def browser():
    names = ("chromium", "chromium-browser", "google-chrome")
    if not (program := next(filter(None, map(shutil.which, names)), None)):
        pytest.skip("needs chromium on the PATH")
    expect.set_options(timeout=60_000)
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=program, args=QUIET)
        yield browser
        browser.close()


@pytest.fixture(scope="module")
def url(browser, tmp_path_factory):
    results = tmp_path_factory.mktemp("results")
    return build(results, marked_up_study(results).name).as_uri()


@pytest.fixture
def page(browser, url):
    """Fails its test on any console message, error, dialog or request."""
    page, trouble = browser.new_page(viewport={"width": 1280, "height": 900}), []
    page.set_default_timeout(60_000)
    page.on("console", lambda message: trouble.append(message.text))
    page.on("pageerror", lambda error: trouble.append(error.message))
    page.on("dialog", lambda dialog: (trouble.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda r: r.url == url or r.url.startswith("data:") or trouble.append(r.url))
    page.goto(url)
    yield page
    page.close()
    assert trouble == []


def test_a_cell_leads_to_a_transcript_beside_the_baselines_and_to_the_edits(page):
    page.click("#gains .tabs button:text-is('train (in situ)')")
    expect(page.locator("#updating [aria-pressed=true]")).to_have_text("train (in situ)")
    matrix = page.locator("#gains figure:visible")
    expect(matrix.locator(".ytick")).to_have_text(["2026-01-01", AGENT])
    assert "".join(matrix.locator(".xtick").last.text_content().split()) == "".join(EVOLVER.split())

    cell = matrix.locator(".heatmap-label").last
    cell.hover(force=True)
    expect(matrix.locator(".hovertext")).to_contain_text(f"{AGENT} · {EVOLVER}")
    cell.click(force=True)
    for name, value in {"scope": "train (in situ)", "agent": AGENT, "evolver": EVOLVER}.items():
        expect(page.locator(f"select[name={name}]")).to_have_value(value)
    expect(page.locator("#episodes h2")).to_be_in_viewport()
    expect(page.locator("tbody tr")).to_have_count(24)

    page.select_option("select[name=filter]", "won")
    expect(page.locator("tbody tr")).to_have_count(16)
    page.locator("tbody button:text-is('train-10')").last.click()
    cards = page.locator(".transcript")
    told = [f"{EVOLVER} on train-10", "none on train-10"]
    expect(cards.locator("li .text")).to_have_text(told)
    expect(cards.locator("h4")).to_have_text([f"{EVOLVER} · passed", "none (baseline) · failed"])
    expect(cards.locator(".reply")).to_have_text([MARKUP] * 4)
    expect(cards.first).to_contain_text("harness version 2")

    version = page.locator(".version").nth(2)
    version.locator("summary").click()
    expect(version.locator("summary")).to_contain_text("1 edit accepted · 1 rejected")
    expect(version.locator("li > span")).to_have_text(["added", "rejected"])
    expect(version.locator("li").first.locator(".text").first).to_have_text(MARKUP)


def test_a_figure_shows_its_sql_and_downloads_and_all_fit_a_phone(page):
    figure = page.locator("#rates figure").first
    figure.get_by_role("button", name="SQL").click()
    expect(figure.locator(".sql")).to_be_visible()
    saved = {}
    for kind in ("SVG", "CSV"):
        with page.expect_download() as download:
            figure.get_by_role("button", name=kind).click()
        assert download.value.suggested_filename == f"marked-up-seen-pass-rate.{kind.lower()}"
        saved[kind] = download.value.path().read_text(encoding="utf-8-sig")
    assert {AGENT, EVOLVER} <= set(ET.fromstring(saved["SVG"]).itertext())
    assert f",'{EVOLVER},1.0," in saved["CSV"]

    page.set_viewport_size({"width": 375, "height": 700})
    for figure in page.locator("figure:visible").all():
        figure.scroll_into_view_if_needed()
        expect(figure.locator(".main-svg .trace, .main-svg .hm").first).to_be_attached()
    assert page.evaluate("document.documentElement.scrollWidth") == 375
