"""Runs the command line for `python -m cursorkit`."""

from cursorkit.cli.main import main

main()
