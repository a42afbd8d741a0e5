"""For every Python that a test starts."""

import gc
import os
import sys

gc.set_threshold(100_000)  # Importing torch or Snakemake then takes a fifth less.

FORKED = (["-m", "snakemake"], ["-m", "tracefold.workflow"])

if "TESTS_FORK_SERVER" in os.environ and sys.orig_argv[1:3] in FORKED:
    from hand_over import hand_over

    hand_over(os.environ["TESTS_FORK_SERVER"])

if os.environ.get("TESTS_WITHOUT_DYNAMO"):
    import without_dynamo  # noqa: F401

if os.environ.get("TESTS_WITHOUT_FIGURES"):
    import without_figures  # noqa: F401
