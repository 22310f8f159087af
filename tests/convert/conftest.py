"""Conversion is tested through the command, which is the only way that users reach it."""

from tests.cli.conftest import cli

__all__ = ["cli"]
