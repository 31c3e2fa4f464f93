"""The HTML pages, in headless Chromium where there is one."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

import iron_analyze
from iron_analyze.cli.app import app
from iron_analyze.pages import pages
from iron_analyze.surveying.entry import Entry
from iron_analyze.surveying.ranking import rank
from tests.check.configs import TINY_LLAMA, TINY_MIXTRAL

HOSTILE = '<img src=x onerror="document.title=1">&amp;{{7*7}}'


@pytest.fixture(scope="module")
def browser():
    if (chromium := shutil.which("chromium")) is None:
        pytest.skip("needs chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def show(browser, tmp_path):
    """Opens a page, which must log no error and ask for nothing but itself."""
    events, tabs = [], []

    def open_page(html, **settings):
        (tmp_path / "page.html").write_text(html, encoding="utf-8")
        tabs.append(tab := browser.new_page(**settings))
        for event in ("console", "pageerror", "request"):
            tab.on(event, lambda happened: events.append(happened))
        tab.goto((tmp_path / "page.html").as_uri())
        return tab

    yield open_page
    for tab in tabs:
        tab.close()
    assert len(events) == len(tabs)


def shown(tab, column):
    return tab.locator(f"[data-table] tbody tr:visible > :nth-child({column})").all_inner_texts()


def test_a_report_has_its_verdict_figures_and_next_commands(show, check):
    report = check("mixtral")
    tab = show(report.to_html())
    assert tab.inner_text(".verdict").strip() == "gaps on npu2 (2 missing kernels)"
    chips = tab.locator(".chip.missing").all_inner_texts()
    assert [chip.split()[1] for chip in chips] == ["moe_router", "moe_experts"]
    assert tab.locator(".gap code").all_inner_texts() == [gap.command for gap in report.gaps]
    assert tab.locator("circle.missing").count() == 4


def test_the_table_filters_and_sorts_from_the_keyboard(show, check):
    tab = show(check("mixtral").to_html())
    tab.get_by_label("Search").focus()
    tab.keyboard.type("LINEAR decode")
    assert set(shown(tab, 1)) == {"linear"}
    assert set(shown(tab, 2)) == {"decode"}
    tab.get_by_role("button", name="Bytes").focus()
    tab.keyboard.press("Enter")
    assert shown(tab, 9)[0] == "1.07 GB"
    tab.keyboard.press("Enter")
    assert shown(tab, 9)[0] == "262 MB"
    tab.get_by_label("Search").fill("")
    tab.get_by_label("Status").select_option("missing")
    assert set(shown(tab, 1)) == {"moe_router", "moe_experts"}


@pytest.mark.parametrize(("scheme", "colour"), [("light", "255, 255, 255"), ("dark", "20, 23, 27")])
def test_a_phone_does_not_scroll_sideways(show, check, scheme, colour):
    phone = {"width": 360, "height": 700}
    tab = show(check("qwen3_next").to_html(), viewport=phone, color_scheme=scheme)
    assert tab.evaluate("document.documentElement.scrollWidth") == 360
    assert tab.evaluate("getComputedStyle(document.body).backgroundColor") == f"rgb({colour})"


def test_text_from_a_path_or_a_config_stays_text(show, check, saved):
    folder = saved({**TINY_MIXTRAL, "quantization_config": {"quant_method": HOSTILE}})
    report = check(folder.rename(folder.with_name(HOSTILE)))
    for html in (report.to_html(), pages.survey_page(rank([Entry.of(report)], "npu2", "5"))):
        tab = show(html)
        assert tab.locator("img").count() == 0
        assert HOSTILE in tab.inner_text("main")


def test_the_survey_matrix_is_searchable(show, check):
    entries = [Entry.of(check(model)) for model in ("llama", "mixtral", "mamba")]
    tab = show(pages.survey_page(rank(entries, "npu2", "5")))
    assert tab.locator("tbody th").first.inner_text() == "selective_scan"
    assert tab.inner_text(".verdict") == "2 with gaps, 1 supported"
    sets = tab.get_by_role("region", name="Sets of kernels").locator("tbody th")
    assert "moe_experts + moe_router" in sets.all_inner_texts()
    tab.get_by_label("Search").fill("moe_experts")
    assert shown(tab, 1) == ["mixtral"]
    assert tab.locator("tr:visible td.missing").count() == 2


def test_the_command_writes_one_page_for_all_models(saved, tmp_path):
    models, page = [str(saved(TINY_LLAMA)), str(saved(TINY_MIXTRAL))], tmp_path / "out.html"
    app(["check", *models, "--html", str(page)], standalone_mode=False)
    assert page.read_text(encoding="utf-8").count("<article") == 2
    with pytest.raises(iron_analyze.IronAnalyzeError, match="cannot be written"):
        app(["check", models[0], "--html", str(tmp_path)])


def test_a_page_goes_through_a_link_and_into_a_new_folder(saved, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (link := tmp_path / "link.html").symlink_to(tmp_path / "target.html")
    model = str(saved(TINY_LLAMA))
    for name in (link, "~/new/out.html"):
        app(["check", model, f"--html={name}"], standalone_mode=False)
    assert link.is_symlink()
    assert (tmp_path / "target.html").read_bytes() == (tmp_path / "new/out.html").read_bytes()
