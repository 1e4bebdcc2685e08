"""A one-line progress bar on stderr, shown only for work that takes a while."""

import shutil
import time

import click

from cursorkit.output.text import one_line

_SECONDS_BEFORE_SHOWING = 0.4
_SECONDS_BETWEEN_UPDATES = 0.1
_BAR_WIDTH = 24


class ProgressBar:
    def __init__(self) -> None:
        self._next_update = time.monotonic() + _SECONDS_BEFORE_SHOWING
        self._shown = 0

    def __call__(self, label: str, done: int, total: int) -> None:
        now = time.monotonic()
        if now < self._next_update:
            return
        self._next_update = now + _SECONDS_BETWEEN_UPDATES
        share = min(done / total, 1) if total else 0
        bar = ("#" * round(share * _BAR_WIDTH)).ljust(_BAR_WIDTH, "-")
        line = f"[{bar}] {share:4.0%} {one_line(label)}"[: shutil.get_terminal_size().columns - 1]
        click.echo("\r" + line.ljust(self._shown), nl=False, err=True)
        self._shown = len(line)

    def clear(self) -> None:
        if self._shown:
            click.echo("\r" + " " * self._shown + "\r", nl=False, err=True)
            self._shown = 0
