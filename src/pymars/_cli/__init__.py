"""The `pymars` command."""

from pymars._cli.running import main

__all__ = ["main"]
