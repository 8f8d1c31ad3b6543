"""One module for each subcommand of `egoverse study`, defining `command`."""
