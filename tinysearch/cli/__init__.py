"""The command line."""

from tinysearch.cli.commands import main

__all__ = ["main"]
