"""A job's progress on standard error: a bar in a terminal or notebook, and a line now and then in a log."""

import sys
import time
from typing import Self

_LOG_SECONDS = 30.0


class ProgressBar:
    def __init__(self, total: int, done: int, is_shown: bool) -> None:
        from rich import console, progress  # so that processes that write nothing start sooner

        self._bar = progress.Progress(
            progress.TextColumn("Writing"),
            progress.BarColumn(bar_width=None),
            progress.TextColumn("{task.completed:,}/{task.total:,}"),
            progress.TextColumn("{task.fields[rate]:,.0f} samples/s"),
            progress.TimeRemainingColumn(),
            progress.TextColumn("left, {task.fields[bad]:,} bad"),
            console=console.Console(stderr=True, quiet=not is_shown),
            disable=not is_shown,
            redirect_stdout=sys.stdout.isatty(),
        )
        self._task = self._bar.add_task("", total=total, completed=done, rate=0, bad=0)
        self._first, self._began = done, time.monotonic()
        self._next_line = self._began + _LOG_SECONDS

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._bar.stop()

    def show(self, done: int, bad: int) -> None:
        now, console = time.monotonic(), self._bar.console
        rate = self._bar.tasks[0].speed or (done - self._first) / (now - self._began)
        self._bar.update(self._task, completed=done, rate=rate, bad=bad)
        if now >= self._next_line and not (console.is_terminal or console.is_jupyter):
            console.print(self._bar.get_renderable())
            self._next_line = now + _LOG_SECONDS
