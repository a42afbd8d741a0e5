"""What rules need of Snakemake that it has no public way to say. `workflow` is its object."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any


def one_of(names: Iterable[str]) -> str:
    """A wildcard constraint. Without names it matches nothing."""
    return "|".join(map(re.escape, names)) or "(?!)"


def on_slurm(workflow: Any) -> bool:
    """Known only once the Snakefile has been read, so ask in a function of wildcards."""
    return hasattr(workflow.executor_settings, "status_command")


def keep_going(workflow: Any) -> None:
    """As --keep-going, whatever the profile."""
    if workflow.execution_settings:
        workflow.execution_settings.keep_going = True


def force(workflow: Any, output: Path) -> None:
    """As --forcerun for this file."""
    workflow.dag.forcefiles.add(str(output))


def forced_rules(workflow: Any) -> set[str]:
    return {rule.name for rule in workflow.dag.forcerules}
