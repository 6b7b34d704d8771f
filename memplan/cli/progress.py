"""A line on standard error that shows what a long command is doing."""

import sys
from dataclasses import replace
from threading import Lock, Timer
from typing import TYPE_CHECKING, Self

from memplan.core.text import printable
from memplan.core.units import format_bytes, format_percent
from memplan.planning.planner import SearchOptions

if TYPE_CHECKING:
    from rich.live import Live

_DELAY_SECONDS = 0.7


class Progress:
    """Appears only on a terminal, only once the work has taken a while, and leaves no trace."""

    def __init__(self, activity: str = "Working") -> None:
        self._activity, self._detail = activity, ""
        self._timer = Timer(_DELAY_SECONDS, self._appear)
        self._lock = Lock()
        self._live: Live | None = None

    def __enter__(self) -> Self:
        if sys.stderr.isatty():
            self._timer.daemon = True
            self._timer.start()
        return self

    def __exit__(self, *error: object) -> None:
        self._timer.cancel()
        with self._lock:
            if self._live:
                self._live.stop()

    def show(self, activity: str) -> None:
        self._activity, self._detail = activity, ""

    def watching(self, options: SearchOptions) -> SearchOptions:
        """`options` that report the search's best peak and gap here."""
        return replace(options, progress=self._report)

    def _report(self, peak: int, bound: int) -> None:
        gap = f"{format_bytes(peak - bound)} ({format_percent(peak - bound, bound)})"
        self._detail = f": best {format_bytes(peak)}, gap {gap}"

    def _appear(self) -> None:
        from rich.console import Console
        from rich.live import Live
        from rich.spinner import Spinner
        from rich.text import Text

        spinner = Spinner("line")

        def line() -> Spinner:
            spinner.text = Text(printable(self._activity + self._detail))
            return spinner

        with self._lock:
            if not self._timer.finished.is_set():
                self._live = Live(
                    console=Console(stderr=True),
                    get_renderable=line,
                    transient=True,
                    redirect_stdout=False,
                    redirect_stderr=False,
                )
                self._live.start(refresh=True)
