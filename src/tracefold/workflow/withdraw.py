"""Keeps an earlier run's pages and verdicts from passing for those of a later one."""

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

from tracefold.config.comparisons import ComparisonKeys
from tracefold.config.model import Config, parse_config
from tracefold.core.errors import InputError, explain
from tracefold.core.files import atomic
from tracefold.core.ownership import is_page
from tracefold.resources import DEFAULT_CONFIG
from tracefold.results.manifest import MANIFEST
from tracefold.results.outputs import COMPARISON, PAGE
from tracefold.workflow.comparisons import CHECKED
from tracefold.workflow.engine import Engine

NOTICE = (
    b'<p class="notice" id="outdated"><b>Out of date:</b> a later run was to replace these '
    b"results, and has not finished.</p>"
)


def mark_outdated(page: Path) -> None:
    """The results stay, since their inputs may be gone."""
    if is_page(page) and NOTICE not in (content := page.read_bytes()):
        with atomic(page) as scratch:
            scratch.write_bytes(re.sub(rb"<main\b[^>]*>", rb"\g<0>" + NOTICE, content, count=1))


def has_comparison(config: Config, name: str) -> bool:
    return bool(COMPARISON.own(config.results / name, COMPARISON.always))


def withdraw(config: Config, name: str, cause: str) -> None:
    from tracefold.diff.output import withdraw_comparison  # slow to import
    from tracefold.render.pages import under_top_page

    keys = config.comparisons[name]
    with under_top_page():
        withdraw_comparison(
            config.results / name, keys.base[0], keys.new[0], keys.fail_above, cause
        )


def loading(given: dict[str, Any], engine: Engine) -> AbstractContextManager[None]:
    """As `planning`, before there is a config. The error may quote it, which no page may."""
    return _ending_the_run(engine, lambda: _salvaged(given, engine), "The config is not valid.")


def planning(config: Config, engine: Engine, cause: str = "") -> AbstractContextManager[None]:
    """Pages give the `cause`, or else the error."""
    return _ending_the_run(engine, lambda: config, cause)


@contextmanager
def _ending_the_run(engine: Engine, config: Callable[[], Config], cause: str) -> Iterator[None]:
    """Bad input ends the run. No comparison can be made then, so none may say that it passed."""
    try:
        yield
    except InputError as error:
        if engine.plans_the_run and not engine.is_dry_run:
            with suppress(InputError, OSError):  # the first error is the one to tell
                _withdraw_all(config(), cause or str(error))
        sys.exit(explain(error))


def _salvaged(given: dict[str, Any], engine: Engine) -> Config:
    """The results folder, and the comparisons that the config names or the workflow made there."""
    from tracefold.diff.gate import read_outcome  # slow to import

    if not (given or engine.config_files or DEFAULT_CONFIG.exists()):
        raise InputError("no config")
    config = parse_config({"results": given.get("results")}, "")
    names = given.get("comparisons")
    if not isinstance(names, dict):
        names = [path.parents[1].name for path in config.results.glob(f"*/{CHECKED}")]
    for name in map(str, names):
        with suppress(InputError, OSError):
            last = read_outcome(config.results / name)
            keys = ComparisonKeys(base=[last.base], new=[last.new], fail_above=last.fail_above)
            config.comparisons[name] = keys
    return config


def _withdraw_all(config: Config, cause: str) -> None:
    for name in config.comparisons:
        if has_comparison(config, name):
            withdraw(config, name, cause)
    if is_page(config.results / PAGE):
        from tracefold.workflow.overview import Entry, overview_job, write_top_page  # slow

        experiments = sorted(path.parent.name for path in config.results.glob(f"*/{MANIFEST}"))
        entries = [
            Entry(name, section, is_current=False, is_withdrawn=name in config.comparisons)
            for name, section in overview_job(config, experiments).sections.items()
        ]
        write_top_page(config.results, entries, cause)
