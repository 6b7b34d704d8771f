"""The options that commands share, gathered into the objects that the library takes."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial, wraps
from itertools import compress
from typing import Any, NamedTuple

import click

from memplan.cli.progress import Progress
from memplan.core.errors import InputError
from memplan.core.text import quoted
from memplan.core.units import parse_bytes, parse_integer
from memplan.formats.plans import GivenLayout, open_layout
from memplan.passes.base import PASSES
from memplan.planning.planner import SearchOptions
from memplan.pool import arguments
from memplan.spec.model import ReadOptions
from memplan.spec.tensors import Window
from memplan.targets.base import TargetOptions
from memplan.targets.usage import UNMANAGED, UNNAMED, Budget
from memplan.workflows.job import Job

Command = Callable[..., Any]
Decorator = Callable[[Command], Command]


class Parsed(click.ParamType):  # type: ignore[type-arg, unused-ignore]
    """An option's value as read by one of memplan's own parsers."""

    def __init__(self, name: str, parse: Callable[[str], object]) -> None:
        self.name, self._parse = name, parse

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._parse(value) if isinstance(value, str) else value
        except InputError as error:
            cause, remedy, _ = error.faults[0]
            raise InputError(f"{param.opts[0] if param else self.name}: {cause}", remedy) from error


def _count(text: str) -> int:
    return arguments.whole("the value", parse_integer(text))


def _assignment(text: str) -> tuple[str, int]:
    name, equals, value = text.rpartition("=")
    if not equals or not name.strip():
        raise InputError(f"{quoted(text)} is not NAME=VALUE", "Write, for example, batch=8.")
    return name.strip(), parse_bytes(value)


def _window(text: str) -> Window:
    steps = arguments.split_window(text)
    if len(steps) != 2:
        raise InputError(f"{quoted(text)} is not FIRST:LAST", "Write, for example, 0:2.")
    return arguments.window(*map(parse_integer, steps))


def _budget(text: str) -> tuple[str, int]:
    return _assignment(text) if "=" in text else (UNNAMED, parse_bytes(text))


SIZE = Parsed("size", parse_bytes)
COUNT = Parsed("n", _count)
ASSIGNMENT = Parsed("name=n", _assignment)
FILE = click.Path(allow_dash=True, readable=False)


def agreed(option: str, pairs: Iterable[tuple[str, int]]) -> dict[str, int]:
    """The pairs as a mapping; one name may not have two values."""
    values: dict[str, int] = {}
    for name, value in pairs:
        if values.setdefault(name, value) != value:
            subject = f" for {quoted(name)}" if name else ""
            raise InputError(
                f"{option} gives both {values[name]} and {value}{subject}", "Keep one."
            )
    return values


def gathered(
    name: str, build: Callable[..., object], *options: Decorator, keys: Sequence[str] = ()
) -> Decorator:
    """Add `options` to a command, which receives them as one argument: `build`'s result.

    It is given the values named by `keys`, by default those that its parameters name.
    """
    keys = keys or build.__code__.co_varnames[: build.__code__.co_argcount]

    def decorate(command: Command) -> Command:
        @wraps(command)
        def run(**values: Any) -> Any:
            built = build(*(values.pop(key) for key in keys))
            return command(**values, **{name: built})

        for option in reversed(options):
            run = option(run)  # type: ignore[assignment]
        return run

    return decorate


def _read_options(
    symbols: Sequence[tuple[str, int]],
    batch: int | None,
    window: Window | None,
    keep: Sequence[str],
    alignment: int | None,
    bounds: Sequence[tuple[str, int]],
    lookahead: int | None,
    module: str | None,
) -> ReadOptions:
    pairs = [*symbols, *([] if batch is None else [("batch", batch)])]
    alignment = arguments.optional_whole("--alignment", alignment, 1)
    values, most = agreed("--set", pairs), agreed("--bound", bounds)
    return ReadOptions(values, window, keep, alignment, most, lookahead, module)


read_options = gathered(
    "reading",
    _read_options,
    click.option("--set", "symbols", type=ASSIGNMENT, multiple=True, help="Give a symbol a value."),
    click.option("--batch", type=COUNT, help="Short for --set batch=N."),
    click.option(
        "--window", type=Parsed("first:last", _window), help="Plan only these steps, both included."
    ),
    click.option(
        "--keep", metavar="PATTERN", multiple=True, help="Hold matching tensors to the last step."
    ),
    click.option(
        "--alignment", type=SIZE, help="Default alignment of offsets, in place of the file's."
    ),
    click.option(
        "--bound",
        "bounds",
        type=ASSIGNMENT,
        metavar="TENSOR=SIZE",
        multiple=True,
        help="The most bytes of a model's tensor whose size depends on data.",
    ),
    click.option("--lookahead", type=COUNT, help="For --offload: the steps that a transfer takes."),
    click.option("--module", metavar="PATTERN", help="Pick a program in an XLA or IREE dump."),
)
"""Gives a command `reading: ReadOptions`."""

pass_options = gathered(
    "passes",
    lambda *flags: frozenset(compress(PASSES, flags)),
    *(click.option(f"--{name}", is_flag=True, help=words) for name, words in PASSES.items()),
    keys=list(PASSES),
)
"""Gives a command `passes: frozenset[str]`."""


def _search_options(effort: float | None, time_limit: float | None) -> SearchOptions:
    if effort is not None and time_limit is not None:
        raise InputError("--effort and --time-limit both limit the search", "Keep one.")
    return SearchOptions(1.0 if effort is None else effort, time_limit)


search_options = gathered(
    "search",
    _search_options,
    click.option(
        "--effort",
        type=float,
        metavar="X",
        help="Search X times the default amount; 0 is no search.",
    ),
    click.option(
        "--time-limit",
        type=float,
        metavar="SECONDS",
        help="Search this long instead; results may vary.",
    ),
)
"""Gives a command `search: SearchOptions`."""


def _budgets(budgets: Sequence[tuple[str, int]]) -> int | dict[str, int] | None:
    by_pool = agreed("--budget", budgets)
    if UNNAMED in by_pool and by_pool.keys() - {UNNAMED, UNMANAGED}:
        raise InputError("one --budget names no pool, and another does", "Name the pool in each.")
    return by_pool[UNNAMED] if by_pool.keys() == {UNNAMED} else by_pool or None


budget_option = gathered(
    "budget",
    _budgets,
    click.option(
        "--budget",
        "budgets",
        type=Parsed("[pool=]size", _budget),
        multiple=True,
        help="The most memory allowed, such as 256KiB or unmanaged=4MiB.",
    ),
)
"""Gives a command `budget: Budget | None`."""


reuse_io_option = click.option(
    "--reuse-io",
    is_flag=True,
    help="Let a model's new plan overwrite inputs and outputs that its old one left alone.",
)


def planner_names(ctx: click.Context, param: click.Parameter, begun: str) -> list[str]:
    """For shell completion."""
    from memplan.planning.planners import all_planners

    return [planner.name for planner in all_planners() if planner.name.startswith(begun)]


_planner = partial(click.option, "--planner", metavar="NAME", shell_complete=planner_names)
planner_option = _planner(default="best", help="How to place tensors (default: best).")
runtime_planner_option = _planner(
    help="Default: best; for TFLite, tflm; for a .pte or XLA, stored; for IREE, iree."
)


def device_names(ctx: click.Context, param: click.Parameter, begun: str) -> list[str]:
    """For shell completion."""
    from memplan.targets.chips import DEVICES

    return [device.name for device in DEVICES if device.name.startswith(begun.lower())]


with_option = click.option(
    "--with",
    "others",
    type=FILE,
    metavar="FILE",
    multiple=True,
    help="Another model in the same arena; may repeat.",
)

target_options = gathered(
    "target",
    TargetOptions,
    click.option(
        "--device",
        metavar="NAME",
        shell_complete=device_names,
        help="Give a TFLite model's arena on this core, chip or board.",
    ),
    click.option(
        "--kernels", metavar="NAME", help="reference, cmsis-nn or esp-nn (default: optimized)."
    ),
    click.option(
        "--sdk", metavar="NAME", help="The copy of TFLite Micro in the firmware (default: any)."
    ),
    click.option("--flash", type=SIZE, help="The most flash that the device has for the model."),
    with_option,
    click.option(
        "--measure", is_flag=True, help="Measure a TFLite model's arena on this host instead."
    ),
    click.option(
        "--reserve", type=SIZE, help="Allow this much more for the rest of a model's memory."
    ),
    keys=TargetOptions._fields,
)
"""Gives a command `target: TargetOptions`."""


class JobOptions(NamedTuple):
    """The options that every planning command takes."""

    reading: ReadOptions = ReadOptions()
    passes: frozenset[str] = frozenset()
    budget: Budget | None = None
    target: TargetOptions = TargetOptions()
    search: SearchOptions = SearchOptions()

    def open(self, file: str, progress: Progress, **choices: Any) -> Job:
        """Reads the file. `choices` are further fields of the job."""
        progress.show(f"Reading {file}")
        job = Job.open(file, self.reading, self.target, **self.choices(progress), **choices)
        progress.show("Planning")
        return job

    def choices(self, progress: Progress) -> dict[str, Any]:
        search = progress.watching(self.search)
        return {"passes": self.passes, "budget": self.budget, "search": search}


def job_options(without: Sequence[Decorator] = ()) -> Decorator:
    """Gives a command `given: JobOptions`. The groups in `without` keep their defaults."""
    groups = read_options, pass_options, budget_option, target_options, search_options
    taken = {
        key: group
        for key, group in zip(JobOptions._fields, groups, strict=True)
        if group not in without
    }
    return gathered(
        "given",
        lambda *values: JobOptions(**dict(zip(taken, values, strict=True))),
        *taken.values(),
        keys=list(taken),
    )


layout_option = click.option(
    "--layout",
    type=FILE,
    metavar="FILE",
    help="Take the offsets from memplan's JSON, or from a CSV of id (or name) and offset.",
)
"""Gives a command `layout: str | None`, to be passed to `given_layout`."""


def given_layout(layout: str | None, file: str) -> GivenLayout | None:
    """The layout that was named for the input `file`, if any."""
    if layout == file == "-":
        raise InputError("both FILE and --layout are standard input", "Save one of them to a file.")
    return None if layout is None else open_layout(layout)
