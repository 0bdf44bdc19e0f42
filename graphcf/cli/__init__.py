"""The `graphcf` command: one module for each subcommand."""
