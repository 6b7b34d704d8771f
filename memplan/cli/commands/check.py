"""memplan check"""

import os
import shlex
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path

import click

from memplan.cli import options
from memplan.cli.destination import Destination, destination_options, write_reports
from memplan.cli.help import GroupedCommand
from memplan.cli.progress import Progress
from memplan.core.errors import InputError, MemplanError, suggest
from memplan.core.outputs import check_writable, refuse_outputs_among
from memplan.core.text import counted, quoted
from memplan.planning.planners import get_planner
from memplan.reports.check.formats import FORMATS, is_report, render_check
from memplan.reports.check.report import DEFAULT_ROWS, Style
from memplan.workflows.check.against import Base
from memplan.workflows.check.config import CONFIG_NAMES, find_config, open_config
from memplan.workflows.check.run import CheckResult, run_check
from memplan.workflows.check.targets import (
    Choices,
    Expander,
    Project,
    Tolerance,
    expand,
    file_targets,
)
from memplan.workflows.check.tasks import Refusal, Rules
from memplan.workflows.workers import usable_cores

_ARGUMENTS = "memplan.check.arguments"
_OUTPUT_OPTIONS = ("--report", "--format", "--output", "-o", "--jobs", "-j")
_DROPPED_FLAGS = ("--update", "--warn-only", "--all")


class _Check(GroupedCommand):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta[_ARGUMENTS] = list(args)
        return super().parse_args(ctx, args)


def _report(text: str) -> Destination:
    format, _, path = text.partition("=")
    if not path:
        raise InputError(f"{quoted(text)} is not FORMAT=PATH", "Write, for example, junit=out.xml.")
    if (format := format.strip().lower()) not in FORMATS:
        raise InputError(f"unknown format {quoted(format)}", suggest(format, FORMATS))
    return Destination(format, None if path == "-" else path)


@click.command("check", cls=_Check, short_help="Fail if memory is over budget or has grown.")
@click.argument("files", metavar="[FILE]...", nargs=-1, type=options.FILE)
@click.option("--config", type=options.FILE, metavar="FILE", help="Default: memplan.yaml.")
@click.option("--baseline", type=options.FILE, metavar="FILE", help="Fail on growth over this.")
@click.option("--against", metavar="REF", help="Fail on growth since this git revision.")
@click.option(
    "--tolerance",
    type=options.Parsed("size|n%", Tolerance.parse),
    help="Growth that passes, such as 4KiB or 2% (default: 0).",
)
@click.option("--update", is_flag=True, help="Write the present figures to the baseline.")
@click.option("--strict", is_flag=True, help="Fail on warnings too.")
@click.option("--warn-only", is_flag=True, help="Report findings, but exit with 0.")
@options.runtime_planner_option
@options.job_options()
@click.option("-j", "--jobs", type=options.COUNT, help="Targets at once (default: one per core).")
@click.option("--all", "show_all", is_flag=True, help="Show every tensor that changed.")
@destination_options(FORMATS)
@click.option(
    "--report",
    "reports",
    type=options.Parsed("format=path", _report),
    multiple=True,
    help="Also write this report; may repeat.",
)
def command(
    files: Sequence[str],
    config: str | None,
    baseline: str | None,
    against: str | None,
    tolerance: Tolerance | None,
    update: bool,
    strict: bool,
    warn_only: bool,
    planner: str | None,
    given: options.JobOptions,
    jobs: int | None,
    show_all: bool,
    destination: Destination,
    reports: Sequence[Destination],
) -> None:
    """Fail if a FILE is over its budget, or larger than its baseline or its earlier version.

    With no FILE, the targets, budgets and baseline come from memplan.yaml, and options override
    it. With --config, each FILE picks targets of that config by name or path.

    \b
    Examples:
      memplan check spec.yaml --budget 2MiB
      memplan check spec.yaml --against origin/main
      memplan check specs/*.yaml --baseline memplan-baseline.json --update
      memplan check --report junit=memplan.xml --report markdown=summary.md
    """
    context = click.get_current_context()
    destinations = [destination, *(report.claim() for report in reports)]
    reading, passes, budget, target, search = given
    values = {
        **asdict(reading),
        **dict.fromkeys(passes, True),
        **target._asdict(),
        "with": target.others,
        "planner": None if planner is None else get_planner(planner).name,
        "effort": context.params["effort"],
        "budget": budget,
        "tolerance": tolerance,
    }
    choices = {k: v for k, v in values.items() if v is not False and v not in (None, (), {})}
    outputs = [each.path for each in destinations if each.path]
    check_writable(outputs)
    update_command = _update_command(context.meta[_ARGUMENTS])
    picked = bool(files and config)
    rules = Rules(update, strict, search.time_limit, picked, update_command, outputs, against)
    try:
        result = _check(files, config, baseline, choices, rules, jobs or usable_cores())
    except MemplanError as error:
        result = CheckResult([], rules, [Refusal("", error.faults)])
    if result.refusals:
        destinations = [each for each in destinations if _is_written_on_errors(each, result)]
    style = Style(None if show_all else DEFAULT_ROWS, warn_only)
    with result.saving():
        write_reports(destinations, lambda to: render_check(result, to.format, style, to.terminal))
    if result.refusals:
        raise InputError.of(result.faults)
    raise SystemExit(0 if result.passed or warn_only else 1)


def _check(
    files: Sequence[str],
    config: str | None,
    baseline: str | None,
    choices: Choices,
    rules: Rules,
    processes: int,
) -> CheckResult:
    if rules.update and rules.against is not None:
        cause = "--against changes nothing, and --update writes the baseline"
        raise InputError(cause, "Run them one after the other.")
    near = config or next(iter(files), CONFIG_NAMES[0])
    with nullcontext() if rules.against is None else Base.open(rules.against, near) as base:
        project = _project(files, config, baseline, choices, base.expand if base else expand)
        if "tolerance" in choices and not (project.baseline or base):
            remedy = "Give --baseline FILE or --against REF too."
            raise InputError("--tolerance is for growth over a baseline", remedy)
        if project.baseline and rules.update:
            check_writable([*rules.outputs, project.baseline])
        refuse_outputs_among(filter(None, [project.baseline]))
        rules = rules._replace(against=base.revision.name if base else None)
        with Progress(checking := f"Checking {counted(len(project.targets), 'target')}") as bar:
            return run_check(
                project, base, rules, processes, lambda n: bar.show(f"{checking}: {n:,} done")
            )


def _is_written_on_errors(destination: Destination, result: CheckResult) -> bool:
    """The reports that CI shows have the errors. Text and JSON only add other targets' failures.

    A run that stops early does not know all its inputs, so it replaces no file but a report.
    """
    format, path = destination
    if format in ("text", "json") and all(outcome.passed for outcome in result.outcomes):
        return False
    if path is None or not Path(path).is_file() or path == os.environ.get("GITHUB_STEP_SUMMARY"):
        return True
    if not os.access(path, os.R_OK):
        return False
    with Path(path).open("rb") as file:
        return not (start := file.read(200)) or is_report(start)


def _project(
    files: Sequence[str],
    config: str | None,
    baseline: str | None,
    choices: Choices,
    expand: Expander,
) -> Project:
    if config is None:
        # A shell's `*.yaml` or `*.json` takes in the gate's own files, which are no targets.
        configs = [file for file in files if Path(file).name in CONFIG_NAMES]
        own = [*configs, *CONFIG_NAMES, *filter(None, [baseline])]
        real = set(map(os.path.realpath, own))
        refuse_outputs_among(files)
        if inputs := [file for file in files if os.path.realpath(file) not in real]:
            targets = file_targets(inputs, choices, own, expand)
            return Project(targets, choices, baseline, paths=inputs, not_targets=own)
        if len(configs) > 1:
            raise InputError("several configs are named", "Run 'check' once for each.")
        if files and not configs:
            raise InputError("the only FILE given is the baseline", "Name an input as FILE.")
        config, files = configs[0] if configs else find_config(), ()
    if config is None:
        raise InputError(
            "there is nothing to check: no FILE is given, and this folder has no memplan.yaml",
            "Name a config with --config, or a file, as in: memplan check spec.yaml --budget 2MiB",
        )
    found = open_config(config, expand)
    targets = found.targets(choices, files)
    return Project(targets, choices, baseline or found.baseline, config, found.baseline)


def _update_command(arguments: Sequence[str]) -> str:
    """The command as typed, with `--update`, and without what only shapes its reports."""
    end = arguments.index("--") if "--" in arguments else len(arguments)
    kept, words = [], iter(arguments[:end])
    for word in words:
        if word in _OUTPUT_OPTIONS:
            next(words, None)
        elif {word[:2], word.partition("=")[0]}.isdisjoint([*_OUTPUT_OPTIONS, *_DROPPED_FLAGS]):
            kept.append(word)
    return shlex.join(["memplan", "check", *kept, "--update", *arguments[end:]])
