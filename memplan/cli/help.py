"""Lists a command's options under headings, with those for a plain spec first."""

import click

_OWN = "Options"
_SECTIONS = {
    _OWN: "",
    "Reading the input": "--set --batch --window --keep --alignment",
    "Planning": "--budget --planner --effort --time-limit",
    "The report": "--tensor --step --overlaps --map --sort --top --all --format --output --help",
    "Using less memory": "--reorder --recompute --offload --lookahead --trim --alias --trail",
    "Models and dumps": "--bound --module --reuse-io",
    "TFLite models on a device": "--device --sdk --kernels --flash --with --reserve --measure",
}
"""An option that is not named here is its command's own, and those come first."""


class GroupedCommand(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        records = {
            max(option.opts, key=len): record
            for option in self.get_params(ctx)
            if isinstance(option, click.Option) and (record := option.get_help_record(ctx))
        }
        sections = {
            title: [records.pop(name) for name in names.split() if name in records]
            for title, names in _SECTIONS.items()
        }
        for title, rows in (sections | {_OWN: list(records.values())}).items():
            if rows:
                with formatter.section(title):
                    formatter.write_dl(rows, col_max=22)
