"""The page, in a real browser."""

import re
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright

import made_up
from feedrate.report.page import rendering
from feedrate.report.wording import printable

pytestmark = pytest.mark.slow
LAPTOP, PHONE = {"width": 1366, "height": 768}, {"width": 390, "height": 844}


@pytest.fixture(scope="module")
def opened(tmp_path_factory):
    """Opens results as a file. On leaving, the browser must have had nothing to complain of."""
    program = next(filter(None, map(shutil.which, ("chromium", "google-chrome"))), None)
    if program is None:
        pytest.skip("no Chromium to open the report in")

    @contextmanager
    def opened(results, complaints=0, render=rendering.render):
        path, events = tmp_path_factory.mktemp("page") / "report.html", []
        path.write_text(render(*results), "utf-8")
        tab = browser.new_page(viewport=LAPTOP, offline=True)
        for kind in ("console", "pageerror", "dialog"):
            tab.on(kind, lambda event: events.append(str(event)))
        tab.on("request", lambda request: events.append(request.url))
        tab.goto(path.as_uri())
        yield tab
        tab.close()
        assert events[0] == path.as_uri() and len(events) == 1 + complaints, events

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program)
        yield opened


@pytest.fixture(scope="module")
def usual(opened):
    with opened(made_up.diagnosed(made_up.standard())) as tab:
        yield tab


@pytest.fixture(scope="module")
def awkward(opened):
    with opened(made_up.diagnosed(made_up.everything(), made_up.NAMES)) as tab:
        yield tab


def chart(tab, title):
    """The words and numbers of a chart that takes up room."""
    figure = tab.locator(f'[role=img][aria-label^="{title}"]').first
    assert figure.count() and figure.bounding_box()["height"] > 30, title
    return figure.locator("text").all_text_contents()


def column(tab, title):
    heads = tab.locator("#cells th").all_text_contents()
    return tab.locator(f"#cells td:nth-child({heads.index(title) + 1})").all_text_contents()


def test_the_first_screen_holds_the_answers_and_the_top_of_the_ranking(usual):
    assert usual.locator("dt").all_text_contents() == made_up.QUESTIONS
    for part in ("h1", ".questions", ".cautions", "svg text:text-is('tar + feedrate')"):
        box = usual.locator(part).first.bounding_box()
        assert box["y"] + box["height"] < LAPTOP["height"], part


def test_the_charts_show_the_results(usual, awkward):
    assert {"recordio + feedrate", "2,160", "your target: 1,500"} <= {*chart(usual, "Speed by")}
    assert chart(usual, "Each cell against its ceilings").count("decoding") == 1 + 18
    assert "13k / 43.2k" in chart(usual, "Cold against warm")
    assert {"dali", "zarr", "least allowed"} <= {*chart(usual, "Shuffle quality")}
    assert "530.0 MB" in chart(usual, "Size on disk") and "3.4 s" in chart(usual, "Conversion")
    for title in ("Batch waits", "Waits at your pace", "Scaling with cores"):
        assert "recordio + feedrate" in chart(usual, title)
    for title in ("Scaling with workers", "Scaling with ranks"):
        assert {"tar + feedrate", "tar + dali", "tar + torch"} <= {*chart(awkward, title)}
    assert "bytes" in chart(usual, "Sizes")
    assert usual.evaluate("document.images.length") == 0


def test_bars_and_intervals_are_drawn_to_scale(usual):
    shapes = usual.locator("svg").first.locator("path")
    measure = "all => all.map(shape => [shape.style.cssText, shape.getBBox().width])"
    widths = shapes.evaluate_all(measure)
    bars = [width for style, width in widths if re.match(r"fill: rgb\((0|230),", style)]
    whiskers = [width for style, width in widths if "stroke-width: 1.2" in style]
    rows = [row for row in made_up.results(made_up.standard())[0] if row["decides"]]
    scale = bars[0] / rows[0]["samples_per_s"]
    assert bars == pytest.approx([scale * row["samples_per_s"] for row in rows], abs=0.01)
    assert whiskers == pytest.approx([scale * (r["ci_high"] - r["ci_low"]) for r in rows], abs=0.01)


def test_the_reason_and_the_paced_consumer_are_spelt_out(usual):
    reason = usual.inner_text("#reason")
    assert all(text in reason for text in ("9.9 GB/s", "2.10× (2.00–2.30)", "not be measured"))
    assert "97%\t3 of 200\t40\t5.5" in usual.inner_text("#pace")


def test_every_cell_is_listed_and_sorts_by_number_with_failures_last(usual):
    assert column(usual, "Reason").count("a sample came twice") == 1
    for descending in (False, True):
        usual.click("#cells button:text-is('Samples/s')")
        *rates, failed = column(usual, "Samples/s")
        rates = [int(rate.replace(",", "")) for rate in rates]
        assert (len(rates), failed) == (4 * 18, "–")
        assert rates == sorted(rates, reverse=descending)
    usual.press("#cells button:text-is('Format')", "Enter")
    assert column(usual, "Format") == sorted(column(usual, "Format"))
    assert usual.locator("[aria-sort]").all_text_contents() == ["Format"]


def test_names_stay_text(awkward):
    names = [*map(printable, made_up.NAMES)]
    assert all(name in awkward.inner_text("#dataset table") for name in names)
    labels = chart(awkward, "Images in each class")[::2]
    assert [label[:5] for label in labels] == [name[:5] for name in names]
    assert awkward.locator("script").count() == 1


def test_the_contact_sheet_shows_pictures_and_its_names_stay_text(opened):
    results = made_up.diagnosed(made_up.trials("tar", "torch", 100), made_up.NAMES)
    names = [*map(printable, made_up.NAMES)]
    with opened(results[3:], render=rendering.render_contact_sheet) as tab:
        assert tab.locator(".sheet li").all_text_contents() == names
        assert (
            tab.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 4
        )
        assert not tab.locator("script").count()


def test_no_other_script_may_run_even_on_a_page_where_all_failed(opened):
    inject = """() => {
        const script = document.createElement("script");
        script.text = "window.ran = true";
        document.body.append(script);
        return window.ran ?? false;
    }"""
    with opened(made_up.results(made_up.trials("tar", "torch", 1, 0, "failed")), 1) as tab:
        assert tab.evaluate(inject) is False


@pytest.mark.parametrize(
    "size, media", [(PHONE, "screen"), ({"width": 688, "height": 900}, "print"), (LAPTOP, "screen")]
)
def test_nothing_sticks_out_of_the_page_or_of_a_chart(usual, awkward, size, media):
    outside = """() => [...document.querySelectorAll("svg text")].filter(text => {
        const [a, b] = [text, text.closest("svg")].map(part => part.getBoundingClientRect());
        return a.left < b.left - 1 || a.right > b.right + 1;
    }).map(text => text.textContent)"""
    for tab in (usual, awkward):
        tab.set_viewport_size(size)
        tab.emulate_media(media=media)
        tab.evaluate("dispatchEvent(new Event('beforeprint'))")
        assert not tab.locator("details:not([open])").count()
        found = tab.evaluate("document.documentElement.scrollWidth"), tab.evaluate(outside)
        tab.evaluate("dispatchEvent(new Event('afterprint'))")
        tab.set_viewport_size(LAPTOP)
        tab.emulate_media(media="screen")
        assert found == (size["width"], [])


def test_only_a_library_that_keeps_remote_shards_has_its_later_epoch_told(usual, awkward):
    about = "p:has-text('keeps the shards on the local disk')"
    assert not usual.locator(about).count()
    wids, peer = (" ".join(text.split()) for text in awkward.locator(about).all_text_contents())
    assert "with wids" in wids and "900 samples/s" in wids and "7,000 in a later one" in wids
    assert peer.startswith("litdata") and "wids" not in peer and "6,000 in a later one" in peer
