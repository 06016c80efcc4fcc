"""The `acmelike` command."""

from acmelike.cli.main import main

__all__ = ['main']
