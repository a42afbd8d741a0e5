"""What the Snakefile's rules call. `python -m tracefold.workflow.<rule>` runs a rule's job."""
