"""The typed model of the workflow's config: a module per section."""
