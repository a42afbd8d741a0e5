"""The `tracefold` command: a module per subcommand."""
