"""The long jobs, each described by a TOML file."""
