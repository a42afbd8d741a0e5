"""Search, keys, sorting, printing, and what the pages remember, in Chromium."""

import csv

import pytest
from support.browser import open_page, open_view, table_lines
from support.reports import run_report
from support.synthetic import save_world

from tracefold.cli.main import main

NAME = "void acme::gemm<128, 64>(float*, int)"
SLOW_RANK = 15
CHART = "Bokeh.index.roots.findLast((view) => view.frame && view.el.checkVisibility())"


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """Two stages of eight ranks, of which the second computes twice as long."""

    def step(trace, rank, run):
        stage = rank // 8
        for layer in range(6):
            with trace.range(f"transformer.h.{layer}"):
                for name in ("fc1", "fc2"):
                    with trace.range(name):
                        time_us = 10_000 * (1 + stage) * (1.5 if rank == SLOW_RANK else 1)
                        trace.kernel(NAME, time_us, gap_us=10)
                        trace.kernel("bias", 1)
                        trace.kernel("gelu", 1)
        with trace.range(("embed", "head")[stage]):
            trace.collective(5, communicator=1 + stage, operation=("AllGather", "AllReduce")[stage])

    folder = tmp_path_factory.mktemp("job")
    return run_report(save_world(folder / "traces", 16, step, 4), folder=folder / "out").folder


def test_search_takes_names_as_the_page_prints_them(browser, job):
    with open_page(browser, job / "index.html", "#view=table") as page:
        ranges = [name for level, name, _ in table_lines(page) if level == 1 and "fc" in name]
        assert ranges == ["fc1 ×6", "fc2 ×6"]
        for term, time_us in [
            ("transformer.h.*", 120_024),
            ("transformer.h.* ×6", 120_024),
            ("transformer.h.* / fc2", 60_012),
            (NAME, 120_000),
            (f"name:{NAME}, bias", 120_000),
            ("acme::gemm", 120_000),
            ("Space", 110),  # the twelfth gap lies between steps
        ]:
            page.fill("#table input", term)
            assert table_lines(page, "#table .sum")[0][2] == [f"{time_us:.1f}"], term

        page.fill("#table input", "gelu")
        page.click("#table button:text-is('%')")
        with page.expect_download() as download:
            page.click("text=Download CSV")
        *rows, matches = csv.reader(download.value.path().read_text("utf-8").splitlines()[1:])
        shares = [float(share) for _, share in rows if share]
        assert shares == [pytest.approx(100 / 120_149, abs=1e-4)] * 12
        assert float(matches[1]) == pytest.approx(sum(shares), rel=0.05)


def test_the_ranks_view_fits_and_leads_to_its_figures_by_keyboard(browser, job):
    window = {"width": 1280, "height": 720}
    with open_page(browser, job / "index.html", "#view=ranks", viewport=window) as page:
        medians = page.locator(".split tr:has-text('median') td:nth-child(3)").all_inner_texts()
        assert medians == ["120.0 ms", "240.0 ms"]
        box = page.locator(".heat thead th").last.bounding_box()
        assert box["x"] + box["width"] < window["width"]

        page.focus(".heat a[tabindex='0']")
        for key in ["ArrowRight", "ArrowLeft", "ArrowDown"]:
            page.keyboard.press(key)
        assert page.inner_text(":focus") == "180.0 ms"
        page.keyboard.press("Enter")
        assert page.input_value("#choose-rank") == str(SLOW_RANK)
        assert "180.0 ms" in page.inner_text(":focus")
        page.keyboard.press("ArrowDown")
        assert page.locator(".marked:focus").count()
        for key, focused in (("/", "input"), ("ArrowDown", "tr"), ("ArrowUp", "input")):
            page.keyboard.press(key)
            assert page.locator(f"{focused}:focus").count()
        page.go_back()
        page.wait_for_function("scrollY > 0")


def test_theme_search_zoom_and_scroll_survive_the_way(browser, job):
    with open_page(browser, job / "index.html", "#view=table&q=fc1") as page:
        page.click("#theme")
        open_view(page, "timeline")
        page.evaluate(f"{CHART}.model.x_range.setv({{start: 3, end: 4}}); scrollTo(0, 200)")
        for key in "23":
            page.keyboard.press(key)
        page.wait_for_selector("#timeline .chart:not([data-drawn])", state="detached")
        assert page.evaluate(f"[{CHART}.model.x_range.end, scrollY]") == [4, 200]
        page.locator("#timeline .chart").last.dblclick()
        page.wait_for_function(f"{CHART}.model.x_range.end > 100")

        open_view(page, "ranks")
        page.click(".split a:text-is('rank 3')")
        assert page.input_value("#table input") == "fc1"
        open_view(page, "details")
        page.click("#details a:text-is('rank 3')")
        page.wait_for_selector("h1:has-text('Rank 3 of 16')")
        page.wait_for_selector("html[data-theme=dark]")
        page.click("h1 a")
        page.wait_for_selector("html[data-theme=dark] nav")


def test_a_timeline_keeps_ranges_in_their_parents_and_says_if_it_is_aligned(browser, tmp_path):
    def step(trace, rank, run):
        trace.now_ns += 1_000_000
        trace.free_ns = dict.fromkeys([(0, 7), (0, 8)], trace.now_ns)
        with trace.range("first"):
            trace.kernel("long", 100)
        with trace.range("second"), trace.range("child"):
            trace.kernel("beside", 150, stream=8)

    folder = run_report(save_world(tmp_path, 2, step), folder=tmp_path / "out").folder
    with open_page(browser, folder / "index.html") as page:
        open_view(page, "timeline")
        bars = "Bokeh.index.roots.find((view) => view.frame).model.renderers[0].data_source.data"
        assert page.evaluate(f"[...{bars}.left].slice(0, 3)") == [0, 100, 100]
        assert "drawn from 0" in page.inner_text("#timeline")
        assert "aligned" not in page.inner_text("#timeline")


def test_roofline_tables_sort_and_no_zoom_leaves_an_axis_bare(browser, results):
    outcome = results("op_shapes")
    with open_page(browser, outcome.folder / "index.html") as page:
        open_view(page, "roofline")
        points = page.locator("#roofline .card").last
        for descends in (True, False):
            points.get_by_role("button", name="µs per step").click()
            column = points.locator("th").all_inner_texts().index("µs per step") + 1
            texts = points.locator(f"td:nth-child({column})").all_inner_texts()
            expected = sorted(outcome.table("roofline").time_us, reverse=descends)
            assert texts == [f"{time_us:,.1f}" for time_us in expected]
        page.evaluate(f"{CHART}.model.x_range.setv({{start: 310, end: 330}})")
        ticks = f"{CHART}.axis_views.find((axis) => !axis.dimension).tick_coords.major[0]"
        assert page.evaluate(ticks) == [310, 315, 320, 325, 330]


def test_the_ranks_view_leads_to_where_there_are_ranks_and_repeats_have_numbers(browser, results):
    with open_page(browser, results("decode_graph").folder / "index.html", "#view=ranks") as page:
        page.click("#ranks a:has-text('World size 4')")
        assert page.locator(".heat").count()
        open_view(page, "table")
        page.click("text=Fold repeats")
        layers = [name for level, name, _ in table_lines(page) if not level]
        assert layers[:2] == ["DecoderLayer no. 1", "DecoderLayer no. 2"]


def test_a_long_table_prints_every_line(browser, tmp_path):
    def step(trace, rank, run):
        for _ in range(1500):
            trace.kernel("gemm", 1)

    folder = run_report(
        save_world(tmp_path, 1, step, 2), "--step=step", folder=tmp_path / "o"
    ).folder
    with open_page(browser, folder / "report_np1_rank0.html", "#fold=off") as page:
        assert page.locator("tr.kernel").count() < 1500
        page.evaluate("dispatchEvent(new Event('beforeprint'))")
        assert page.locator("tr.kernel").count() == 1500


def test_a_diff_blames_no_rank_that_waits_links_its_sides_and_prints_whole(browser, tmp_path):
    for name, extra_us in (("base", 0), ("new #2", 500)):

        def step(trace, rank, run, extra_us=extra_us):
            """Rank 0 waits for rank 1, and a little longer."""
            trace.kernel("gemm", 100 + extra_us * rank)
            trace.kernel("steady", 10)
            trace.collective(10 + (extra_us + 1) * (1 - rank), communicator=1)

        run_report(save_world(tmp_path / "traces" / name, 2, step), folder=tmp_path / name)
    sides = [str(tmp_path / name) for name in ("base", "new #2")]
    assert main(["diff", *sides, "-o", str(tmp_path / "diff")]) == 0
    with open_page(browser, tmp_path / "diff/index.html") as page:
        assert "121.0 µs → 621.0 µs" in page.inner_text(".headline")
        assert "rank 1 computes longer" in page.inner_text("#leading")
        lefts = page.locator(".workload th:text-is('New µs')").evaluate_all(
            "(all) => all.map((th) => th.getBoundingClientRect().left)"
        )
        assert len(lefts) > 1 and len(set(lefts)) == 1
        page.click(".workload summary")
        page.evaluate("dispatchEvent(new Event('beforeprint'))")
        page.emulate_media(media="print")
        assert page.locator(".quiet tr:has-text('steady')").is_visible()
        page.click(".sides a >> nth=1")
        page.wait_for_selector("h1:has-text('new #2')")
