"""The first screen, the findings' links and the charts, in Chromium, against the result files."""

import re
import shutil

import pytest
from support.browser import hover_chart, open_page, open_view, table_lines
from support.program import Simulation
from support.reports import run_report, traces
from support.synthetic import SyntheticTrace, save_world

from tracefold.core.findings import duration

VIEWS = ("summary", "table", "timeline", "ranks", "scaling", "roofline", "compare", "details")
HOSTILE = ["</script><b>bold</b>", "=1+1", "<img src=x onerror=alert()>", "$$a$$", "__proto__"]


def cells(page, selector):
    return [row.replace(",", "").split("\t") for row in page.locator(selector).all_inner_texts()]


def test_follow_the_straggler_finding(browser, results):
    outcome = results("straggler")
    with open_page(browser, outcome.folder / "index.html") as page:
        finding = page.locator(".first li").first
        assert outcome.said("straggler") in finding.inner_text()
        finding.get_by_role("link", name="Ranks").click()
        page.click(":focus a:has-text('spin')")
        assert page.input_value("#choose-rank") == "2"
        spin = outcome.kernels.query("rank == 2 and kernel.str.startswith('spin')").iloc[0]
        assert table_lines(page, ".marked") == [[2, spin.kernel, [f"{spin.mean_us:.1f}"]]]
        assert 0 < page.locator(".marked").bounding_box()["y"] < page.viewport_size["height"]
        page.select_option("#choose-rank", "0")
        assert "This rank has no row" in page.inner_text("#table")

        page.go_back()
        page.go_back()
        columns = ["compute_us", "transfer_us", "wait_us", "idle_us", "step_us"]
        expected = outcome.table("ranks")[columns].map(duration).to_numpy().tolist()
        assert [row[-5:] for row in cells(page, ".split tbody tr")][:4] == expected
        kernels = outcome.kernels
        moe = kernels[kernels.path == "DecoderLayer / MoE"].groupby("rank").own_us.sum()
        assert ["DecoderLayer / MoE", *moe.map(duration)] in cells(page, ".heat tbody tr")


def test_every_view_draws_and_empty_ones_say_how_to_fill_them(browser, results):
    outcome = results("decode_graph")
    with open_page(browser, outcome.folder / "index.html") as page:
        for view in VIEWS:
            open_view(page, view)
        assert "record_shapes" in page.text_content("#roofline")
        assert "tracefold diff" in page.text_content("#compare")
        assert "warmup_times" in page.inner_text("#details")
        open_view(page, "scaling")
        assert "shared one GPU" in page.inner_text("#scaling .notice")
        totals = outcome.table("scaling").query("level == 'total'")
        totals = totals[totals.problem == page.input_value("#scaling select")]
        shown = cells(page, "#scaling .card:first-child tbody tr")
        assert [row[1] for row in shown] == list(map(duration, totals.time_us))
        last = totals.iloc[-1]
        assert "at world size 4" in hover_chart(page, "#scaling", last.world_size, last.time_us)


def test_roofline_hover_gives_the_csvs_figures(browser, results):
    outcome = results("op_shapes")
    point = outcome.table("roofline").set_index("label").loc["skinny_gemm"]
    with open_page(browser, outcome.folder / "index.html") as page:
        open_view(page, "roofline")
        tooltip = hover_chart(page, "#roofline", point.intensity, point.tflops)
        for part in (
            "skinny_gemm",
            f"{point.tflops:.3g} TFLOP/s",
            f"{point.efficiency:.0%}",
            f"save {duration(point.saving_us)}",
        ):
            assert part in tooltip


def test_timeline_shows_gaps_and_overlap(browser, tmp_path):
    def step(trace, rank, run):
        """Busy for 0-40 µs and 60-100 µs, with a second stream at work for 70-90 µs."""
        trace.now_ns += 1_000_000
        trace.free_ns = dict.fromkeys([(0, 7), (0, 8)], trace.now_ns)
        trace.kernel("first", 40)
        trace.kernel("second", 40, gap_us=20)
        trace.kernel("beside", 20, stream=8, gap_us=70)

    outcome = run_report(save_world(tmp_path, 1, step), folder=tmp_path / "out")
    with open_page(browser, outcome.folder / "index.html") as page:
        open_view(page, "timeline")
        assert "1.00 ms, of which the GPU is idle for 920.0 µs" in page.inner_text("#timeline")
        for x, lane, told in [
            (-400, 2, "between steps\n900.0 µs"),
            (80, 1, "beside\n20.0 µs, from 70.0 µs"),
            (50, 2, "idle\n20.0 µs, from 40.0 µs"),
            (80, 2, "2 at once\n20.0 µs, from 70.0 µs"),
        ]:
            assert hover_chart(page, "#timeline", x, -lane).startswith(told)


def test_first_screen_needs_no_script_and_names_absent_ranks(browser, tmp_path):
    folder = shutil.copytree(traces("straggler"), tmp_path / "traces")
    (folder / "report_np4_rank1.sqlite").unlink()
    (folder / "report_np4_rank3.sqlite").write_bytes(b"SQLite format 3\0 and no more")
    outcome = run_report(folder, folder=tmp_path / "out")
    with open_page(browser, outcome.folder / "index.html", java_script_enabled=False) as page:
        assert re.search("no trace of rank 1 .* rank 3 .* not be used", page.inner_text("#absent"))
        assert "NVIDIA H200" in page.inner_text(".facts")
        assert page.locator("ul.parts li").count()


def test_gaps_around_a_module_do_not_pass_for_idle_time(browser, results, tmp_path):
    run_report(traces("varying"), "--module=MoE", folder=tmp_path)
    with open_page(browser, tmp_path / "index.html") as page:
        whole = results("varying").table("totals")
        # The rest of the model fills the gaps, so no more is idle than in the whole run.
        idle = [row[-3:-1] for row in cells(page, "#workloads tbody tr")]
        for (total, share), space_us in zip(idle, whole.space_us, strict=True):
            assert float(total.split()[0]) * (int(share[:-1]) - 0.5) / 100 <= space_us
        open_view(page, "table")
        assert "Only the work under MoE" in page.inner_text("#place")


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_theme_follows_the_system_then_the_button_and_prints_light(browser, results, scheme):
    is_dark = """() => Number(getComputedStyle(document.body).color.match(/\\d+/)) > 128"""
    path = results("varying").folder / "index.html"
    with open_page(browser, path, color_scheme=scheme) as page:
        assert page.evaluate(is_dark) == (scheme == "dark")
        page.click("#theme")
        page.reload()
        assert page.evaluate(is_dark) == (scheme == "light")
        page.emulate_media(media="print")
        assert not page.evaluate(is_dark)


def test_a_mangled_link_still_opens_a_view(browser, results):
    fragment = "#view=table&world=9&rank=77&workload=%3Cb%3E&focus=%5B3&open=constructor&row=x"
    with open_page(browser, results("straggler").folder / "index.html", fragment) as page:
        assert "Rank 77 is not in the report" in page.inner_text("#place")
        assert table_lines(page)


def test_users_text_stays_text_everywhere(browser, tmp_path):
    def step(trace, rank, run):
        trace.system["Hostname"] = HOSTILE[2]
        for name in HOSTILE:
            with trace.range(name):
                trace.kernel(f"{name} <!--", 100 if rank == 1 and name == HOSTILE[0] else 10)
                trace.collective(5, communicator=1)

    folder = tmp_path / "<b>bold&amp;"
    for world_size in (1, 2):
        save_world(folder, world_size, step)
    outcome = run_report(folder, folder=tmp_path / "out")
    injected = "b:text-is('bold'), img"
    with open_page(browser, outcome.folder / "index.html") as page:
        assert page.title().startswith(folder.name)
        for view in VIEWS:
            open_view(page, view)
            assert not page.locator(injected).count()
            if view in ("summary", "table", "ranks", "scaling", "details"):
                assert HOSTILE[0] in page.inner_text(f"#{view}")
        assert "family: other" in page.inner_text("#unknown pre")
        open_view(page, "timeline")
        assert hover_chart(page, "#timeline", 5, 0).startswith(HOSTILE[0])
        open_view(page, "summary")
        page.evaluate("document.querySelector('#findings details')?.setAttribute('open', '')")
        page.locator(".findings li:has-text('is a straggler')").get_by_text("Ranks →").click()
        page.click(":focus td:last-child a")
        page.click(".marked td")
        assert HOSTILE[0] in page.inner_text(".detail")
        assert not page.locator(injected).count()
        with page.expect_download() as download:
            page.click("text=Download CSV")
        exported = download.value.path().read_text(encoding="utf-8")
        assert "\n'=1+1," in exported
        assert exported == outcome.tree(2, 1)
    with open_page(browser, outcome.folder / "report_np2_rank1.html") as page:
        assert [name for level, name, _ in table_lines(page) if level == 0] == HOSTILE
        assert not page.locator(injected).count()


def test_step_time_against_batch_size(browser, tmp_path):
    made = SyntheticTrace()
    for batch in (1, 4, 16):
        for _ in range(3):
            with made.range(f"step[DECODE bs={batch}]"):
                made.kernel("gemm", 100 + batch)
    outcome = run_report(made.save(tmp_path / "t.sqlite"), folder=tmp_path / "out")
    with open_page(browser, outcome.folder / "index.html") as page:
        open_view(page, "scaling")
        assert hover_chart(page, ".sizes", 4, 104) == "decode batch=4\n104.0 µs"


def test_the_hosts_lane_and_the_critical_path(browser, tmp_path):
    step = [("cpu", "loader", 2000), ("kernel", "model", 1000, 7), ("sync", "log", None)]
    outcome = run_report(
        Simulation([step] * 4).save(tmp_path / "t.sqlite"), folder=tmp_path / "out"
    )
    with open_page(browser, outcome.folder / "index.html") as page:
        assert 'under "loader"' in page.locator(".fixes li").first.inner_text()
        open_view(page, "timeline")
        for x, lane, told in [
            (-1000, 3, "loader\n2.00 ms"),
            (500, 3, "log / cudaDeviceSynchronize"),
            (-1000, 4, "loader"),
            (500, 4, "model / work_model\n1.00 ms"),
        ]:
            assert hover_chart(page, "#timeline", x, -lane).startswith(told)
