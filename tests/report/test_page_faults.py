"""What readers of the pages stumbled on, in Chromium. Times are known by construction."""

import csv
import gzip
import json

import pytest
from support.browser import hover_chart, open_page, open_view, table_lines
from support.reports import run_report
from support.synthetic import save_world

from tracefold.cli.main import main
from tracefold.layers.names import titles_of

CHART = "Bokeh.index.roots.findLast((view) => view.frame && view.el.checkVisibility())"
DIAGRAM = "#ranks .card:has([aria-label^='A replayed'])"
FP32, BF16 = "sm80_xmma_gemm_f32f32_f32f32_f32_tn_n", "sm90_xmma_gemm_bf16bf16_bf16f32_f32_tn_n"
GELU = "void at::native::vectorized_elementwise_kernel<4, at::native::GeluCUDAKernelImpl>()"
SLOW_RANK, UNTRACED_RANK = 15, 17


def cells(page, selector):
    return [row.split("\t") for row in page.locator(selector).all_inner_texts()]


def transformer(gemm=FP32, gemm_us=3000, has_layers=True, memsets=False):
    """Four blocks of Linear, GELU and Linear, forward and backward. Every other one has experts."""

    def operator(trace, name, text, kernel, time_us):
        with trace.range(name if has_layers else "compiled"), trace.range(text):
            if memsets and kernel == gemm:
                trace.kernel("Memset", 1)
            trace.kernel(kernel, time_us)

    def block(trace, has_experts):
        mm = "aten::mm, sizes = [[4096, 1024], [1024, 4096]]"
        operator(trace, "mlp.0", mm, gemm, gemm_us)
        operator(trace, "mlp.1", "aten::gelu, sizes = [[4096, 4096]]", GELU, 1000)
        operator(trace, "mlp.2", mm, gemm, gemm_us)
        if has_experts:
            with trace.range("MoE"):
                trace.kernel("flash_fwd", 1000)

    def step(trace, rank, run):
        for way in ("forward", "backward"):
            with trace.range(way):
                for number in range(4):
                    with trace.range(f"blocks.{number}"):
                        block(trace, number % 2)
        trace.kernel("frobnicate", 60)

    return step


def made(folder, step, size=1, **options):
    traces = save_world(folder / "traces", size, step, **{"runs": 4} | options)
    return run_report(traces, "--device=H200", folder=folder / "out")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return made(tmp_path_factory.mktemp("model"), transformer())


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """World sizes 1 and 20, with a straggler. Its compute follows a transfer in tiny pieces."""

    def step(trace, rank, run, size=20):
        late_us = 3000 * (rank == SLOW_RANK)
        with trace.range("a_layer_with_a_long_name"):
            trace.kernel("gemm", 20_000 / size + late_us)
        for name, time_us in (("reduce", 3086 - late_us), ("gather", 2000))[: 2 * (size > 1)]:
            with trace.range(name):
                trace.collective(time_us, communicator=1, size=8_600_000)
                for _ in range(40):
                    trace.kernel("bias", 2, gap_us=1)

    folder = tmp_path_factory.mktemp("job")
    save_world(folder / "traces", 1, lambda *place: step(*place, size=1), 4)
    return made(folder, step, 20, ranks=set(range(20)) - {UNTRACED_RANK})


def test_the_first_screen_has_one_bar_by_family_and_nothing_that_repeats_it(browser, model):
    with open_page(browser, model.folder / "index.html") as page:
        # 16 GEMMs of 3 ms, 8 GELUs and 4 attention kernels of 1 ms, and 60 µs that no rule knows.
        parts = ["GEMM 48.0 ms 80%", "activation 8.00 ms 13%", "attention 4.00 ms 7%"]
        assert page.locator("ul.parts li").all_inner_texts()[:3] == parts
        assert page.locator("#summary .stack").count() == 1
        assert not page.locator("#findings").count()
        assert "frobnicate" not in page.inner_text(".step") + page.inner_text(".first")
        gain = page.inner_text(".gain b >> nth=0")
        assert page.inner_text("#summary").count(gain) == 1
    summary = (model.folder / "summary.md").read_text(encoding="utf-8")
    for text in (model.out, summary):
        assert "Findings" not in text and text.count(gain) == 1 and "48.0 ms" in text


def test_a_fixs_link_leads_to_its_rows_shapes_and_kernels_and_back(browser, model):
    with open_page(browser, model.folder / "index.html") as page:
        link = page.locator(".fixes li:has(.name:text-is('tf32')) a")
        link.click()
        *rows, total = cells(page, ":focus tbody tr")
        assert {row[0].split(" / ")[0] for row in rows} == {"forward", "backward"}
        assert {(row[1], row[2].strip(), row[3]) for row in rows} == {
            ("mm", "4096×1024, 1024×4096", "fp32")
        }
        assert total[-2] == "48.0 ms"
        page.click(":focus a >> nth=0")
        assert rows[0][-2] in page.inner_text(":focus")
        page.click("text=Collapse all")
        assert {level for level, *_ in table_lines(page)} == {0}
        for _ in range(2):
            page.go_back()
        assert link.evaluate("(link) => link === document.activeElement")


def test_unlike_layers_stay_apart_in_folds_searches_and_the_roofline(browser, model):
    with open_page(browser, model.folder / "index.html", "#view=table&open=all") as page:
        lines = {name: times for _, name, times in table_lines(page)}
        assert lines["mlp.1 ×2"] == ["2000.0"] and not any("mlp.*" in name for name in lines)
        page.fill("#table input", "forward / blocks.* with MoE")
        assert table_lines(page, "#table .sum")[0][2] == lines["blocks.* with MoE ×2"]
        page.click("#table button:text-is('%')")
        with page.expect_download() as download:
            page.click("text=Download CSV")
        assert "%" in next(csv.reader(download.value.path().read_text("utf-8").splitlines()))[0]

        open_view(page, "roofline")
        layers = {row[0] for row in cells(page, ".card:has-text('save most') tbody tr")}
        assert "backward / blocks.* / mlp.0" in layers and not any("mlp.*" in n for n in layers)
        points = [row[0] for row in cells(page, "#roofline .card:last-child tbody tr")]
        assert sum("backward" in name for name in points if "mlp" in name) == 3


def test_zoom_and_sort_order_come_back(browser, model):
    with open_page(browser, model.folder / "index.html") as page:
        open_view(page, "roofline")
        page.evaluate(f"{CHART}.model.x_range.setv({{start: 310, end: 330}})")
        points = page.locator("#roofline .card").last
        for _ in range(2):
            points.get_by_role("button", name="µs per step").click()
        order = points.locator("tbody tr").all_inner_texts()
        assert "frobnicate" in order[0]
        open_view(page, "details")
        page.click("#details a:text-is('rank 0')")
        page.wait_for_selector("h1:has-text('Rank 0')")
        for _ in range(2):
            page.go_back()
        page.wait_for_selector("#roofline .chart[data-drawn]")
        assert page.evaluate(f"{CHART}.model.x_range.end") == 330
        assert points.locator("tbody tr").all_inner_texts() == order


def test_the_export_holds_the_step_that_is_drawn(browser, model):
    with open_page(browser, model.folder / "index.html", "#view=timeline") as page:
        drawn = int(page.inner_text("#timeline p:has-text('median')").split()[1].rstrip(","))
        with page.expect_download() as download:
            page.click("#timeline button:has-text('Download')")
        events = json.loads(gzip.decompress(download.value.path().read_bytes()))["traceEvents"]
    assert [each["args"]["run"] for each in events if "run" in each.get("args", ())] == [drawn]


def test_the_ranks_view_shows_the_straggler_the_bandwidth_and_true_transfers(browser, job):
    window = {"width": 1024, "height": 768}
    with open_page(browser, job.folder / "index.html", viewport=window) as page:
        open_view(page, "ranks")
        box = page.locator(".heat th:has-text('straggler')").bounding_box()
        assert box["x"] + box["width"] < window["width"]
        rows = cells(page, "#ranks .card:last-child tbody tr")
        (reduce,) = (row for row in rows if row[0] == "reduce")
        # The straggler's 86 µs are the transfer, of 8.6 MB.
        assert {"ranks 0–16, 18, 19", "86.0 µs", "100"} <= set(reduce)
        lanes = page.evaluate("JSON.parse(data.textContent).worlds[1].jobs[0].lanes")
        lane, bars = next((at, own) for at, (rank, _, own) in enumerate(lanes) if rank == SLOW_RANK)
        start, end, *_ = next(bar for bar in bars if bar[3] == "transfer")
        told = hover_chart(page, DIAGRAM, (start + end) / 2e6, -lane)
        assert "86.0 µs" in told and end - start == pytest.approx(86_000, abs=1)


def test_the_evidence_for_communication_has_its_kernels_and_no_idle_time(browser, tmp_path):
    def step(trace, rank, run):
        trace.kernel("gemm", 1000)
        with trace.range("reduce"):
            trace.collective(500, communicator=1)

    with open_page(browser, made(tmp_path, step).folder / "index.html") as page:
        page.click(".fixes li:has(.name:has-text('communication')) a")
        assert cells(page, ":focus tbody tr") == [["reduce", "AllReduce", "500.0 µs", "33.3%"]]
        assert "exposed for 500.0 µs" in page.inner_text(":focus")


def test_a_late_host_is_drawn_in_its_lane(browser, tmp_path):
    def step(trace, rank, run):
        """Rank 1 spends 5 ms on its host, while rank 0 waits in the all-reduce."""
        trace.now_ns = trace.free_ns.get((0, 7), trace.now_ns)
        trace.call("cudaDeviceSynchronize")
        with trace.range("prepare"):
            trace.now_ns += 5_000_000 * rank
        trace.free_ns[0, 7] = trace.now_ns + 1000
        trace.kernel("gemm", 1000)
        trace.collective(100 + 5000 * (1 - rank), communicator=1)

    with open_page(browser, made(tmp_path, step, 2).folder / "index.html") as page:
        open_view(page, "ranks")
        told = hover_chart(page, DIAGRAM, 2.5, -1.1)
        assert told.startswith("prepare\n5.00 ms on the host of rank 1")


def test_views_agree_on_the_world_size_and_an_untraced_rank_is_refused(browser, job):
    with open_page(browser, job.folder / "index.html") as page:
        for size in ("1", "20"):
            page.select_option("#choose-world", size)
            for view in ("table", "timeline", "ranks", "summary"):
                page.click(f"nav a[data-view={view}]")
                assert page.input_value("#choose-world") == size
        open_view(page, "table")
        page.fill("#other-rank", str(UNTRACED_RANK))
        page.press("#other-rank", "Enter")
        assert page.locator("#other-rank:invalid").count()
        page.goto(f"{page.url}&rank={UNTRACED_RANK}")
        assert not page.locator("#place .notice a").count()


def test_the_scaling_finding_gives_a_range_its_own_loss(browser, job):
    with open_page(browser, job.folder / "index.html") as page:
        said = page.text_content(".findings li:has-text('speed-up')")
    # Two collectives are exposed, of 3,086 and 2,000 µs on the median rank.
    assert "reduce, by 3.09 ms" in said


def leading(browser, base, new, folder):
    assert main(["diff", str(base.folder), str(new.folder), "-o", str(folder)]) == 0
    with open_page(browser, folder / "index.html") as page:
        assert "No gate" in page.inner_text("#headline")
        rows = cells(page, "#leading tr")
        text = (folder / "diff.md").read_text(encoding="utf-8")
        assert all(text.index(change) < text.index("Step time of") for change, _ in rows)
        return rows, page.inner_text("main")


def test_a_diff_leads_with_the_dtype_and_not_a_memset(browser, model, tmp_path):
    new = made(tmp_path, transformer(BF16, 999, memsets=True))
    rows, text = leading(browser, model, new, tmp_path / "diff")
    assert rows == [["-32.0 ms", "GEMM (fp32 → bf16)"]]
    assert "Memset" not in text and "split" not in text and "mlp.*" not in text
    with open_page(browser, tmp_path / "diff/index.html") as page:
        gemms = [each.get_attribute("title") for each in page.locator(".sides span.gemm").all()]
        assert gemms == ["GEMM: 48.0 ms", "GEMM: 16.0 ms"]


def test_a_diff_leads_with_families_where_rows_do_not_align(browser, model, tmp_path):
    new = made(tmp_path, transformer(gemm_us=2000, has_layers=False))
    assert leading(browser, model, new, tmp_path / "diff")[0] == [["-16.0 ms", "GEMM"]]


def test_a_diff_leads_with_the_slow_rank_and_links_to_its_workload(browser, tmp_path):
    def side(name, extra_us):
        def step(trace, rank, run):
            """The batch of 1 has the slow rank. A report opens on the longer batch of 8."""
            for batch, slow_us in ((1, extra_us), (8, 0)):
                with trace.range(f"step[DECODE bs={batch}]"):
                    trace.kernel("gemm", 10_000 * batch + slow_us * (rank == 2))
                    trace.collective(50 + slow_us * (rank != 2), communicator=1)

        traces = save_world(tmp_path / name, 4, step)
        return run_report(traces, folder=tmp_path / f"{name} out")

    rows, _ = leading(browser, side("base", 0), side("new", 8000), tmp_path / "diff")
    ((change, text),) = rows
    assert change == "+8.00 ms" and text.startswith("rank 2 ") and "AllReduce" not in text
    with open_page(browser, tmp_path / "diff/index.html") as page:
        title = page.inner_text(".about").split(" · ")[0]
        page.click(".sides a >> nth=0")
        assert page.input_value("#choose-workload") == title and "1" in title


def test_a_title_loses_its_serial_numbers_and_keeps_its_words():
    names = ("forward_3d_conv 1", "forward_3d_conv 2", "step_12", "decode_4reqs", "decode_8reqs")
    assert titles_of(names) == [*["forward_3d_conv"] * 2, "step", *["decode_reqs"] * 2]


def test_the_help_of_run_fits_a_screen(capsys):
    assert main(["run", "--help"]) == 0
    assert len(capsys.readouterr().out.splitlines()) < 24
