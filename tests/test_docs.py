"""The docs' commands run, their configs are valid, and their links and columns exist."""

import re
import shlex
import shutil
import textwrap

import duckdb
import pytest
import yaml
from support.reports import traces
from support.tools import ROOT

from tracefold import api
from tracefold.cli.main import main
from tracefold.config.model import Config, parse_config

PAGES = {path.name: path for path in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}


def blocks(page, language):
    found = re.findall(rf"(?ms)^ *```{language}\n(.*?)^ *```", PAGES[page].read_text())
    return list(map(textwrap.dedent, found))


def commands(page):
    """Those that work on the bundled examples, and so need no GPU and no files of one's own."""
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    return [line for line in lines if re.match(r"tracefold .*\b(examples|out)/", line)]


def configs(page):
    parsed = map(yaml.safe_load, blocks(page, "yaml"))
    return [
        each for each in parsed if isinstance(each, dict) and set(each) & set(Config.model_fields)
    ]


@pytest.fixture
def in_a_clone(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("page", list(filter(commands, PAGES)))
def test_commands(page, in_a_clone):
    for command in commands(page):
        assert main(shlex.split(command.split(" > ")[0], comments=True)[1:]) == 0, command


def test_the_python_example(in_a_clone, capsys):
    (code,) = blocks("python.md", "python")
    names = {}
    exec(code, names)
    assert "attention" in capsys.readouterr().out
    assert names["change"].totals.change_us.tolist() == [0] * 12


def test_pandas_and_duckdb_give_the_same_answers_on_the_events(in_a_clone):
    (code,), (sql,), names = blocks("events.md", "python"), blocks("events.md", "sql"), {}
    exec(code, names)
    with duckdb.connect() as database:
        _, *answers = (database.execute(query).fetchall() for query in sql.split(";")[:-1])
    for name, answer in zip(("gemms", "waiting", "lead"), answers, strict=True):
        assert len(answer) > 1 and dict(answer) == names[name].to_dict()
    documented = dict(
        re.findall(r"(?m)^\| `?(\w+)\S* \| `(.*)` \|", PAGES["events.md"].read_text())
    )
    shared = documented.pop("all").split()
    for name, columns in documented.items():
        assert {*shared, *columns.split()} == set(getattr(names["events"], name)())


@pytest.mark.parametrize("page", list(filter(configs, PAGES)))
def test_configs(page):
    for config in configs(page):
        assert parse_config(config, page).model_fields_set == set(config)


@pytest.mark.parametrize("page", PAGES)
def test_links(page):
    prose = re.sub(r"(?s)```.*?```|`[^`\n]*`", "", PAGES[page].read_text())
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = PAGES[page].parent / (name or page)
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text().lower())
            assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]


def test_the_documented_columns_are_the_written_ones(report):
    outcome = report(traces("straggler"))
    columns = PAGES["results.md"].read_text().split("## Columns")[1]
    documented = dict(re.findall(r"(?m)^\| `(\S+)` \| `([a-z_ ]+)` \|", columns))
    assert documented.pop("kernels.parquet").split() == list(outcome.kernels)
    assert documented.pop("runs.parquet").split() == list(outcome.runs)
    assert len(documented) == 10
    for name, header in documented.items():
        assert header.split() == list(outcome.table(name.removesuffix(".csv")))


def test_the_annotated_table_has_the_examples_figures(in_a_clone):
    results = api.report("examples/llama_training", output="out")
    kernels, (totals,) = results.kernels(), results.table("totals.csv").itertuples()
    model = kernels[kernels.path.str[0] == "LlamaForCausalLM"]
    head = model[model.path.str[-1] == "lm_head"]
    lines = re.findall(r"`([\w -]+)`\** \| (-?[\d,.]+) \|", PAGES["numbers.md"].read_text())
    assert {name: float(us.replace(",", "")) for name, us in lines} == pytest.approx(
        {
            "LlamaForCausalLM": model.mean_us.sum(),
            "lm_head": head.mean_us.sum(),
            "cuBLASGemm": head.mean_us[head.kernel == "cuBLASGemm"].item(),
            "Overlap": totals.overlap_us,
            "Space": totals.space_us,
            "Total": totals.total_us,
            "Between steps": totals.between_us,
            "First-step correction": totals.step_us - totals.total_us - totals.between_us,
            "Step time": totals.step_us,
        },
        abs=0.1,
    )


def test_the_readme_links_to_every_page():
    linked = set(re.findall(r"\]\(docs/([\w-]+\.md)\)", PAGES["README.md"].read_text()))
    assert linked == set(PAGES) - {"README.md"}


def test_every_config_key_is_documented():
    schema = Config.model_json_schema()
    keys = {
        key for part in [schema, *schema["$defs"].values()] for key in part.get("properties", ())
    }
    words = set(re.findall(r"\w+", " ".join(path.read_text() for path in PAGES.values())))
    assert keys - words == set()
