"""The process of a user's planner: how long it may run, what it may print, and how it ends.

On POSIX systems the planner runs in a process group of its own, so that it can be ended together
with every process that it started. The group's leader is a watchdog, which waits on a pipe from
memplan and then kills the group. So nothing is left running even if memplan itself is killed.
On Windows, `taskkill` ends a planner that is still running, with its descendants.
"""

import codecs
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from queue import Empty, SimpleQueue
from subprocess import DEVNULL, PIPE, Popen
from threading import Event, Thread
from time import monotonic
from typing import IO, TypeVar, cast

from memplan.core.errors import PlannerError
from memplan.core.text import quoted
from memplan.planning.planner import SearchOptions

T = TypeVar("T")

DEFAULT_SECONDS = 60.0
GRACE_SECONDS = 1.0
LOG_MARK = b"\0"
"""A planner can write this to standard error, so that memplan knows it has read the log so far."""
CHUNK_BYTES = 1 << 16

_MOST_LOG_BYTES = 1 << 20
_WATCHDOG = "/bin/sh", "-c", "read line; kill -s KILL 0"


def allowed_seconds(options: SearchOptions) -> float:
    """How long a planner may take over one problem."""
    if options.time_limit is not None:
        return options.time_limit + GRACE_SECONDS
    return DEFAULT_SECONDS * max(options.effort, 1)


class PlannerProcess:
    """A running planner. What it writes to standard error is passed on, up to 1 MiB."""

    def __init__(self, name: str, arguments: Sequence[str], stdin: IO[bytes] | int) -> None:
        self._name, self._log_tail = name, ""
        self._is_log_read, self._has_ended = Event(), Event()
        self._watchdog, group = None, None
        try:
            if sys.platform != "win32":
                self._watchdog = Popen(_WATCHDOG, stdin=PIPE, stdout=DEVNULL, process_group=0)
                group = self._watchdog.pid
            self._process = Popen(
                arguments, stdin=stdin, stdout=PIPE, stderr=PIPE, process_group=group
            )
        except OSError as error:
            self._end_group()
            raise self.failure(
                f"cannot be started: {error.filename or arguments[0]}: {error.strerror}",
                "Check that it is built for this machine. A script needs a first line such as "
                "#!/bin/sh, or its interpreter's name before it.",
            ) from error
        self.stdin = cast("IO[bytes]", self._process.stdin)
        self.stdout = cast("IO[bytes]", self._process.stdout)
        self._log = Thread(target=self._pass_on_log, daemon=True)
        self._log.start()
        Thread(target=self._watch, daemon=True).start()

    def within(self, seconds: float, wait: Callable[[], T]) -> T:
        """What `wait` returns or raises. The planner is ended after so long, or on Ctrl-C."""
        outcomes: SimpleQueue[tuple[T] | BaseException] = SimpleQueue()

        def run() -> None:
            try:
                outcomes.put((wait(),))
            except BaseException as error:
                outcomes.put(error)

        deadline, outcome = monotonic() + seconds, None
        try:
            Thread(target=run, daemon=True).start()
            while outcome is None and monotonic() < deadline:
                with suppress(Empty):  # on Windows, Ctrl-C is only noticed between two waits
                    outcome = outcomes.get(timeout=0.05)
        finally:
            if outcome is None:
                self.end()
        if outcome is None:
            raise self.failure(
                f"was stopped after {seconds:g} s", "Give it longer with --time-limit SECONDS."
            )
        if isinstance(outcome, BaseException):
            raise outcome
        return outcome[0]

    def wait(self, seconds: float | None = None) -> int | None:
        """The exit status, or None if the planner is still running after so long."""
        self._has_ended.wait(seconds)
        return self._process.returncode

    def wait_for_log_mark(self) -> None:
        self._is_log_read.wait(GRACE_SECONDS)
        self._is_log_read.clear()

    def end(self) -> None:
        """Kill the planner and all that it started, and pass on the rest of its log."""
        if sys.platform == "win32" and not self._has_ended.is_set():
            command = "taskkill", "/F", "/T", "/PID", str(self._process.pid)
            subprocess.run(command, capture_output=True, check=False)
        self._process.kill()
        self._has_ended.wait()
        self._log.join(GRACE_SECONDS)

    def failure(self, what: str, remedy: str) -> PlannerError:
        return PlannerError(f"planner {quoted(self._name)} {what}", remedy)

    def crash(self) -> PlannerError:
        """The error for a planner that has ended badly, with the last line of its log."""
        self.end()
        status = self._process.returncode
        what = f"exited with status {status}"
        if status < 0:
            what = f"was ended by signal {-status} ({signal.strsignal(-status)})"
        if last_lines := self._log_tail.strip().splitlines():
            what += f", after printing {quoted(last_lines[-1], 200)}"
        return self.failure(what, "Run it on its own to find the fault.")

    def _watch(self) -> None:
        """Children that the planner leaves behind would hold its pipes open."""
        self._process.wait()
        self._end_group()
        self._has_ended.set()

    def _end_group(self) -> None:
        if sys.platform != "win32" and self._watchdog:
            with suppress(OSError):  # the planner has killed its own group
                os.killpg(self._watchdog.pid, signal.SIGKILL)
            self._watchdog.communicate()

    def _pass_on_log(self) -> None:
        decoder, room = codecs.getincrementaldecoder("utf-8")("replace"), _MOST_LOG_BYTES
        with cast("IO[bytes]", self._process.stderr) as log:
            while chunk := os.read(log.fileno(), CHUNK_BYTES):
                text = decoder.decode(chunk.replace(LOG_MARK, b""))
                self._log_tail = (self._log_tail + text)[-CHUNK_BYTES:]
                if room > 0:
                    room -= len(text)
                    if room <= 0:
                        text += (
                            f"\nnote: the rest of the log of {quoted(self._name)} is not shown\n"
                        )
                    with suppress(OSError, ValueError, AttributeError):  # standard error is closed
                        sys.stderr.write(text)
                        sys.stderr.flush()
                if LOG_MARK in chunk:
                    self._is_log_read.set()
