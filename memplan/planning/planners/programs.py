"""`cmd:PROGRAM ARGS`: a planner in any language.

The program reads the buffers on standard input, in the CSV of google/minimalloc:

    id,lower,upper,size
    0,0,2,3072
    1,1,3,8192

A buffer is live from step `lower` up to, but not including, step `upper`. As in MiniMalloc's own
files, there is a column `alignment` only if some buffer needs one. MiniMalloc's column `offset`
pins every buffer or none, so a problem with pins is refused.

The program writes an `id,offset` row for each buffer on standard output.
"""

import os
import shlex
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryFile
from threading import Thread

import numpy as np

from memplan.core.errors import InputError, PlannerError
from memplan.core.limits import INT_LIMIT
from memplan.core.outputs import refuse_outputs_among
from memplan.core.text import quoted
from memplan.core.units import format_bytes
from memplan.planning.planner import Placement, Planner, SearchOptions
from memplan.planning.planners.processes import (
    CHUNK_BYTES,
    GRACE_SECONDS,
    PlannerProcess,
    allowed_seconds,
)
from memplan.planning.problem import Problem
from memplan.planning.sections import Ints

PREFIX = "cmd:"

_FORM = "Write the program and its arguments, as in --planner 'cmd:./solver --fast'."
_CONTRACT = "Print a row id,offset for each buffer on standard output, and logs on standard error."
_SHELL_OPERATORS = frozenset({"|", "||", "&&", "<", ">", ">>", "2>", "2>&1"})
_MOST_OUTPUT_BYTES = 16 << 20
_MOST_BYTES_PER_ROW = 256


def program_planner(name: str) -> Planner:
    arguments = _arguments(name.removeprefix(PREFIX))
    refuse_outputs_among(arguments)

    def place(problem: Problem, options: SearchOptions) -> Placement:
        if not len(problem):
            return Placement(problem.size)
        output = _run(name, arguments, problem, allowed_seconds(options))
        try:
            return Placement(_offsets(output, len(problem)))
        except InputError as error:
            cause = f"planner {quoted(name)} {error.faults[0].cause}"
            raise PlannerError(cause, _CONTRACT) from None

    summary = "A program that reads MiniMalloc's CSV and writes id,offset rows"
    return Planner(name, place, summary, honours_pins=False, runs_apart=True)


def _arguments(command: str) -> list[str]:
    """The command's words, split and unquoted as a shell would. The first is a full path."""
    lexer = shlex.shlex(command, posix=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    if os.name == "nt":
        lexer.escape = ""  # a backslash separates folders there
    try:
        words = list(lexer)
    except ValueError as error:
        cause = f"cannot read the command {quoted(command)}: {str(error).lower()}"
        raise InputError(cause, _FORM) from None
    if not words or "\0" in command:
        raise InputError(f"{quoted(PREFIX + command)} names no program", _FORM)
    if operators := _SHELL_OPERATORS.intersection(words):
        raise InputError(
            f"{quoted(min(operators))} needs a shell, and no shell runs {quoted(command)}",
            "Put the command in a script, and name that.",
        )
    if not (program := shutil.which(words[0])):
        remedy = "Check its path, or add its folder to PATH."
        if os.path.isfile(words[0]):  # noqa: PTH113 (Path raises on a name that is too long)
            is_executable = os.access(words[0], os.X_OK)
            remedy = "Make it executable, or put its interpreter first, as in cmd:python plan.py."
            remedy = f"Write cmd:./{words[0]} to run the file here." if is_executable else remedy
        raise InputError(f"there is no program {quoted(words[0])} to run as a planner", remedy)
    return [str(Path(program).absolute()), *words[1:]]


def _run(name: str, arguments: Sequence[str], problem: Problem, seconds: float) -> str:
    """What the program prints. Its input is a file, so it need not read it, and may reopen it."""
    output, most = bytearray(), _MOST_OUTPUT_BYTES + _MOST_BYTES_PER_ROW * len(problem)
    with TemporaryFile() as file:
        file.writelines(line.encode() for line in _csv_lines(problem))
        file.seek(0)
        process = PlannerProcess(name, arguments, file)

    def collect() -> None:
        with process.stdout as pipe:
            while len(output) <= most and (chunk := os.read(pipe.fileno(), CHUNK_BYTES)):
                output.extend(chunk)
            if len(output) > most:
                process.end()

    collector = Thread(target=collect, daemon=True)
    collector.start()
    status = process.within(seconds, process.wait)
    process.end()
    collector.join(GRACE_SECONDS)  # a child that left the process group may hold the pipe open
    if len(output) > most:
        raise process.failure(f"printed more than {format_bytes(most)}", _CONTRACT)
    if status:
        raise process.crash()
    return output.decode("utf-8-sig", "replace")


def _csv_lines(problem: Problem) -> Iterator[str]:
    columns = {
        "id": np.arange(len(problem)),
        "lower": problem.first,
        "upper": problem.last + 1,
        "size": problem.size,
    }
    if (problem.alignment != 1).any():
        columns["alignment"] = problem.alignment
    yield ",".join(columns) + "\n"
    for row in zip(*(column.tolist() for column in columns.values()), strict=True):
        yield ",".join(map(str, row)) + "\n"


def _offsets(output: str, count: int) -> Ints:
    """Each buffer's offset, from rows in any order.

    A header may name other columns too, as MiniMalloc's does. A line that is neither a header nor
    a row is taken for a log, and skipped. No mistake can hide there, since every buffer needs
    exactly one row.
    """
    header, offsets, skipped = ["id", "offset"], dict[int, int](), ""
    for number, line in enumerate(output.splitlines(), 1):
        cells = [cell.strip().strip('"').lower() for cell in line.split(",")]
        if "id" in cells and "offset" in cells:
            header = cells
        elif len(cells) == len(header) and cells[header.index("id")].isdecimal():
            where = f"on line {number}"
            buffer, offset = (cells[header.index(column)] for column in ("id", "offset"))
            if not _is_below(buffer, count):
                raise InputError(f"gave an offset for the unknown id {quoted(buffer)} {where}", "")
            if int(buffer) in offsets:
                raise InputError(f"gave a second offset for id {buffer} {where}", "")
            if not _is_below(offset, INT_LIMIT):
                cause = f"gave the offset {quoted(offset)} {where}, which is not a number of bytes"
                raise InputError(cause, "")
            offsets[int(buffer)] = int(offset)
        elif line.strip():
            skipped = line
    if not offsets:
        printed = f"; its last line was {quoted(skipped)}" if skipped else ""
        raise InputError(f"printed no id,offset rows{printed}", "")
    if missing := [buffer for buffer in range(count) if buffer not in offsets]:
        others = f" and {len(missing) - 1:,} more" if len(missing) > 1 else ""
        raise InputError(f"gave no offset for id {missing[0]}{others}", "")
    return np.array([offsets[buffer] for buffer in range(count)], np.int64)


def _is_below(digits: str, limit: int) -> bool:
    return digits.isdecimal() and len(digits) < 40 and int(digits) < limit
