"""The command line."""

from tinysearch.cli.program import main

__all__ = ["main"]
