"""The merge: answers across ranks and world sizes, from per-rank summaries alone."""
