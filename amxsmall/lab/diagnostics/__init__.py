"""Checks for the failures that a loss curve does not show, one to a file. `examination` runs them all."""
