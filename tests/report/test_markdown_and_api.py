"""summary.md, and the command's flags from Python."""

import argparse
import inspect

import pytest
from markdown_it import MarkdownIt
from support.stalls import stalling
from support.synthetic import SyntheticTrace

from tracefold import api
from tracefold.cli.report import add_arguments
from tracefold.config.analysis import AnalysisKeys
from tracefold.config.roofline import RoofKeys

AWKWARD = "<b>x</b> | *a* [b](c) ``` @team"


def test_the_summary_has_the_terminals_facts_and_text_stays_text(report, tmp_path):
    program = SyntheticTrace()
    for run in range(8):  # The GPU waits 3 ms for the host, and then works for 1 ms.
        with program.range(f"{AWKWARD} {run}"), program.range(f"{AWKWARD} net"):
            program.now_ns = program.free_ns[0, 7] = program.now_ns + 3_000_000
            program.kernel("gemm", 1000)
            program.now_ns = program.free_ns[0, 7]
    outcome = report(program.save(tmp_path / "trace.sqlite"))
    text = api.load(outcome.folder)._repr_markdown_()
    assert text == (outcome.folder / "summary.md").read_text(encoding="utf-8")
    tokens = MarkdownIt().enable(["table", "strikethrough"]).parse(text)
    inline = [child for token in tokens for child in token.children or ()]
    assert {child.type for child in inline} == {"text", "strong_open", "strong_close"}
    shown = "".join(child.content for child in inline).replace("\u2060", "")
    (fence,) = (token.content for token in tokens if token.type == "fence")
    assert f"{AWKWARD} net" in fence and "@team" not in text.replace(fence, "")
    headline = outcome.out.splitlines()[0]
    assert headline.startswith(f"{AWKWARD}: 4.00 ms") and headline in shown
    assert outcome.table("opportunities").advice[0][1:] in shown


def test_every_flag_of_the_command_is_a_keyword():
    add_arguments(parser := argparse.ArgumentParser())
    keywords = {*inspect.signature(api.report).parameters, *AnalysisKeys.model_fields}
    name_the_trace = {"paths", "file_path", "profile_dir", "world_size", "rank"}
    assert (
        set(vars(parser.parse_args([]))) - keywords - set(RoofKeys.model_fields) == name_the_trace
    )


def test_the_keywords_act_as_the_flags_do(report, tmp_path, capsys):
    source = stalling(tmp_path / "traces", lambda rank, run: 0)
    flags = "--device", "H200", "--model-flops", "1e11", "--dtype", "bf16", "--query", "gemm"
    outcome = report(source, *flags, "--warmup-times", 2)
    options = {"device": "H200", "model_flops": 1e11, "dtype": "bf16", "query": ("gemm",)}
    results = api.report(source, output=tmp_path / "out", warmup_times=2, jobs=1, **options)
    totals = results.table("totals.csv")
    assert totals.mfu[0] == outcome.table("totals").mfu[0] > 0 and totals.runs[0] == 18
    assert (printed := capsys.readouterr().out) and printed in outcome.out
    with pytest.raises(api.InputError, match="warmup_times"):
        api.report(source, output=tmp_path / "out", warmup_time=2)
