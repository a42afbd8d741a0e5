"""A finding's links lead to its evidence, and the evidence has the finding's figures."""

import shutil

from support.browser import open_page, open_view, table_lines
from support.links import wrong_landings
from support.reports import run_report, traces
from support.synthetic import save_world
from support.tools import ROOT

from tracefold.cli.main import main
from tracefold.core.files import write_json
from tracefold.core.findings import Finding
from tracefold.render.budget import clipped_path
from tracefold.workflow.overview import Entry, write_top_page


def cells(page, selector):
    return [row.replace(",", "").split("\t") for row in page.locator(selector).all_inner_texts()]


def follow(page, words, link):
    open_view(page, "summary")
    page.evaluate("document.querySelector('#findings details')?.setAttribute('open', '')")
    page.locator(".findings li", has_text=words).get_by_role("link", name=link).click()


def test_links_land_on_ranges_that_each_rank_numbers_itself(browser, tmp_path):
    def step(trace, rank, run):
        for layer in range(2):
            with trace.range(f"layers.{layer}"):
                trace.kernel("flash_fwd", 100)
                with trace.range(f"expert {rank}"):
                    trace.kernel("gemm", 900 if (rank, layer) == (1, 1) else 200)
                trace.collective(5, communicator=1)

    outcome = run_report(save_world(tmp_path, 4, step), folder=tmp_path / "out")
    assert outcome.findings("straggler")[0]["path"] == ["layers.1", "expert"]
    with open_page(browser, outcome.folder / "index.html") as page:
        follow(page, "is a straggler", "Ranks")
        page.click(":focus a:has-text('expert')")
        page.click("text=Fold repeats")
        assert [times for *_, times in table_lines(page, ".marked")] == [["900.0"]]
        open_view(page, "ranks")
        page.locator(".heat tr", has_text="layers.* / expert").get_by_text("1.10 ms").click()
        assert page.input_value("#choose-rank") == "1"
        assert table_lines(page, ".marked") == [[2, "gemm ×2", ["1100.0"]]]
        assert "1.10 ms" in page.inner_text(":focus")


def test_links_land_on_the_pipeline_stage_that_has_the_range(browser, tmp_path):
    def step(trace, rank, run):
        stage = rank // 2
        with trace.range(("embed", "head")[stage]):
            trace.kernel("gemm", 100 + 400 * stage + 500 * (rank == 3 and run == 0))
            trace.collective(5, communicator=1 + stage)

    outcome = run_report(save_world(tmp_path, 4, step), folder=tmp_path / "out")
    with open_page(
        browser, outcome.folder / "index.html", viewport={"width": 1366, "height": 400}
    ) as page:
        assert "on rank 2" in page.inner_text("#largest h2")
        page.click("#largest a >> nth=0")
        assert table_lines(page, ".marked") == [[1, "gemm", ["500.0"]]]
        follow(page, "The first kept step", "Details")
        assert 0 <= page.locator(":focus").bounding_box()["y"] < 400
        assert cells(page, ":focus")[0][4:7:2] == ["1.00 ms", "505.0 µs"]
        follow(page, "kinds of work", "Ranks")
        assert [row[0][-1] for row in cells(page, ".split tbody tr")[:4]] == list("0011")


def test_the_link_of_differing_runs_marks_the_rows_that_differ(browser, results):
    outcome = results("varying")
    kernels = outcome.kernels
    (extra,) = set(kernels[kernels.calls < kernels.runs].kernel)
    with open_page(browser, outcome.folder / "index.html") as page:
        follow(page, outcome.findings("differing_runs")[0]["text"], "Table")
        assert [name for _, name, _ in table_lines(page, ".marked")] == [f"{extra} in some steps"]
        assert page.inner_text("#table").count("in some steps") == 1


def test_another_runs_work_is_not_shown_as_idle_time(browser, tmp_path):
    def step(trace, rank, run):
        """Each prefetch runs at once, and its product after those of all earlier runs."""
        trace.kernel("prefetch", 10, stream=8)
        trace.kernel("gemm", 10_000)

    outcome = run_report(save_world(tmp_path, 1, step), folder=tmp_path / "out")
    assert outcome.table("totals").space_us[0] > 20_000
    with open_page(browser, outcome.folder / "index.html") as page:
        assert page.locator("ul.parts li").count() == page.locator("li.compute").count() > 0
        open_view(page, "timeline")
        assert "the GPU is idle for 0.0 µs" in page.inner_text("#timeline")
        assert "before the previous step ends" in page.inner_text("#timeline")


def test_scaling_sums_numbered_layers_and_has_the_idle_time(browser, tmp_path):
    for size in (1, 4):

        def step(trace, rank, run, size=size):
            for layer in range(10):
                with trace.range(f"layers.{layer}"):
                    trace.kernel("gemm", 20 + 80 / size)
            with trace.range("head"):
                trace.kernel("gemm", 8, gap_us=50 * (size > 1))

        save_world(tmp_path, size, step)
    outcome = run_report(tmp_path, folder=tmp_path / "out")
    with open_page(browser, outcome.folder / "index.html") as page:
        assert not wrong_landings(page)[0]
        follow(page, "speed-up", "Scaling")
        assert cells(page, "#scaling .card:last-child tbody tr") == [
            ["layers.*", "1.00 ms", "400.0 µs", "150.0 µs"],
            ["(GPU idle)", "0.0 µs", "50.0 µs", "50.0 µs"],
            ["head", "8.0 µs", "8.0 µs", "6.0 µs"],
        ]


def test_the_roofline_lists_the_doubtful_points(browser, tmp_path):
    def step(trace, rank, run):
        with trace.range("mlp"):
            for rows in range(1, 60):
                with trace.range(f"aten::mm, sizes = [[{rows}, 8], [8, 8]]"):
                    trace.kernel("gemm_bf16", 100)
            with trace.range("aten::mm, sizes = [[8192, 8192], [8192, 8192]]"):
                trace.kernel("gemm_bf16", 10)
            trace.kernel("custom", 3000)

    traced = save_world(tmp_path / "traces", 1, step, runs=2)
    outcome = run_report(traced, "--device=A100 40GB", folder=tmp_path / "out")
    with open_page(browser, outcome.folder / "index.html") as page:
        open_view(page, "roofline")
        for label in ("8192×8192×8192", "uncounted"):
            assert label in page.inner_text("#roofline .card:last-child")
        # Of the layer's time, only the 59 small products have a share of the roof.
        assert cells(page, "#roofline .card > .scroll tbody tr")[0][:3] == [
            "mlp",
            "8.91 ms",
            "5.90 ms",
        ]
        assert "312 TFLOP/s bf16, 1.555 TB/s" in page.inner_text("#roofline .legend")
        open_view(page, "roofline")
        ticks = """Bokeh.index.roots.find((view) => view.frame).model.left[0]
            .formatter.doFormat([1e-7, 1000])"""
        assert page.evaluate(ticks) == ["0.0000001", "1,000"]


def test_caveats_stand_beside_the_times(browser, tmp_path):
    folder = shutil.copytree(traces("straggler"), tmp_path / "traces")
    (folder / "report_np4_rank1.sqlite").unlink()
    outcome = run_report(folder, folder=tmp_path / "out")
    with open_page(browser, outcome.folder / "index.html") as page:
        for place in (
            ".findings li:has-text('per step')",
            ".step",
            "#largest",
            "#details",
        ):
            texts = page.locator(place).all_text_contents()
            assert texts and all("shared one GPU" in text for text in texts)
        open_view(page, "ranks")
        assert "Only 3 of the 4 ranks" in page.inner_text("#ranks .notice")


def test_the_top_page_keeps_the_shared_gpu_caveat(tmp_path):
    findings = [Finding("straggler", "warning", "Slow.")] * 4
    write_json(
        tmp_path / "a/findings.json", [*findings, Finding("shared_gpu", "warning", "Shared.")]
    )
    write_top_page(tmp_path, [Entry("a", "Comparisons")])
    page = (tmp_path / "index.html").read_text(encoding="utf-8")
    assert "Shared." in page and "And 1 more" in page


def test_long_paths_keep_the_end_that_tells_them_apart():
    assert clipped_path(("model" * 100, "q_proj")).endswith("model / q_proj")


def test_a_sweeps_roofline_page_has_cards_that_fit_the_window(browser, tmp_path):
    assert main(["roofline", str(ROOT / "examples/roofline/sweep"), "-o", str(tmp_path)]) == 0
    with open_page(browser, tmp_path / "index.html") as page:
        assert page.locator(".card img").count() == 2
        assert not page.locator("main > :not(.card)").count()
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
