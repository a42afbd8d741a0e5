"""Where the Snakefile, rules, scripts, profiles and YAML tables are."""

from pathlib import Path

PACKAGE = Path(__file__).resolve().parent

# A wheel carries them inside the package; a checkout has them at its root.
ROOT = PACKAGE / "bundled" if (PACKAGE / "bundled").is_dir() else PACKAGE.parents[1]

DEFAULT_CONFIG = Path("config/config.yaml")
"""In the working directory, unless Snakemake is given another."""

ONE_MACHINE = "TRACEFOLD_ONE_MACHINE"
"""Tells the workflow that an analysis has nsys at hand, which saves the start of an export job."""
