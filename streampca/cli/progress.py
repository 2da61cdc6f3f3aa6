"""Progress on stderr: a bar on a terminal, and a plain line now and then in a log."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

import click
lazy from rich.console import Console
lazy from rich.progress import BarColumn, Progress

LINE_EVERY = 10.0  # seconds
BAR_EVERY = 0.1
QUICK_STAGE = 1.0


@contextmanager
def showing_progress() -> Iterator[Callable[[str, int, int], None]]:
    if not sys.stderr.isatty():
        yield _Pace(_line, LINE_EVERY)
        return
    with Progress(
        "{task.description}", BarColumn(), "{task.fields[pace]}", console=Console(stderr=True), transient=True
    ) as bar:
        task = bar.add_task("listing", total=None, pace="")

        def redraw(stage: str, done: int, total: int, pace: str) -> None:
            bar.update(task, description=stage, completed=done, total=total, pace=pace)

        yield _Pace(redraw, BAR_EVERY)


def _line(stage: str, done: int, total: int, pace: str) -> None:
    click.echo(f"{stage}: {pace}", err=True)


class _Pace:
    """Shows a stage now and then, and at its end. Of many quick, numbered stages it shows only some."""

    def __init__(self, show: Callable[[str, int, int, str], None], every: float) -> None:
        self.show, self.every = show, every
        self.stage, self.done, self.started = "", 0, 0.0
        self.shown_stage, self.shown = "", 0.0

    def __call__(self, stage: str, done: int, total: int) -> None:
        now = time.monotonic()
        if stage != self.stage or (self.done and not done):
            self.stage, self.done, self.started = stage, 0, now
        if done > self.done and self._is_due(now, done == total):
            rate = done / max(now - self.started, 1e-6)
            left = timedelta(seconds=round((total - done) / rate))
            self.show(stage, done, total, f"{done:,} of {total:,} rows, {rate:,.0f} rows/s, {left} left")
            self.shown_stage, self.shown = stage, now
        self.done = done

    def _is_due(self, now: float, has_ended: bool) -> bool:
        if not has_ended:
            return now - max(self.shown, self.started) >= self.every
        is_news = self.stage.split()[:1] != self.shown_stage.split()[:1]
        return is_news or now - self.started >= QUICK_STAGE or now - self.shown >= self.every
