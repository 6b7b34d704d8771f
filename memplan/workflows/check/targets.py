"""What the gate checks: files, how each is planned, and the limits it is held to."""

import glob
import json
import os
import re
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple, Self

from memplan.core.errors import InputError
from memplan.core.files import Source
from memplan.core.text import quoted
from memplan.core.units import as_bytes, format_bytes, number_error
from memplan.formats.registry import FORMATS, is_folder_input, recognise
from memplan.formats.text.records import flag, integer, named, whole, words
from memplan.passes.base import PASSES
from memplan.planning.planner import SearchOptions
from memplan.pool import arguments
from memplan.spec.model import ReadOptions, Spec
from memplan.spec.tensors import Window
from memplan.targets.base import TargetOptions
from memplan.targets.registry import sdk_named, takes_target_options
from memplan.targets.usage import Budget, merged_budgets
from memplan.workflows.diff.snapshot import read_window

Choices = Mapping[str, Any]
"""Values for some fields of `Settings`, and for `budget` and `tolerance`."""

Expander = Callable[[str, str, Sequence[str]], list[str]]
"""A function like `expand`."""

_ARENA_KEYS = ("measure", "reserve", "device", "kernels", "sdk", "flash", "with")
_ALWAYS_RECORDED = (
    *("planner", "effort", "symbols", "window", "alignment", "keep", "bounds"),
    *("alias", "reorder", "measure", "reserve"),
)
_SIGNATURE_BYTES = 1 << 16


class Settings(NamedTuple):
    """All that shapes a target's figures besides its file. A baseline holds for one of these."""

    planner: str | None = None
    """None is the planner of the model's runtime, or else `best`."""
    effort: float = 1.0
    symbols: Mapping[str, int] = MappingProxyType({})
    window: Window | None = None
    alignment: int | None = None
    keep: tuple[str, ...] = ()
    bounds: Mapping[str, int] = MappingProxyType({})
    passes: frozenset[str] = frozenset()
    """A config and a baseline give each as a key of its own."""
    lookahead: int | None = None
    module: str | None = None
    measure: bool = False
    reserve: int | None = None
    device: str | None = None
    kernels: str | None = None
    sdk: str | None = None
    """With a device, a baseline that has none was recorded for `UPSTREAM_SDK`."""
    others: tuple[str, ...] = ()
    """The key `with`. In a baseline, the paths start from its folder."""
    flash: int | None = None
    """A budget, which no baseline records."""

    @classmethod
    def of(cls, choices: Choices) -> Self:
        """In one spelling, so that equal settings compare equal."""
        given = cls(**{key: choices[key] for key in cls._fields if key in choices})
        if given.device is not None:
            from memplan.targets.chips import find_device, kernels_for

            chip = find_device(given.device)
            given = given._replace(device=chip.name, kernels=kernels_for(chip, given.kernels))
        return given._replace(
            sdk=given.sdk and sdk_named(given.sdk),
            others=tuple(choices.get("with") or ()),
            symbols=dict(sorted(given.symbols.items())),
            keep=tuple(sorted(set(given.keep))),
            bounds=dict(sorted(given.bounds.items())),
            passes=frozenset(filter(choices.get, PASSES)),
        )

    def as_choices(self) -> dict[str, Any]:
        choices = {**self._asdict(), **{name: name in self.passes for name in PASSES}}
        return {key: choices["others" if key == "with" else key] for key in SETTING_PARSERS}

    def as_recorded(self) -> dict[str, Any]:
        """Keys outside `_ALWAYS_RECORDED` are left out when off, so old baselines do not change."""
        choices = self.as_choices().items()
        return {key: value for key, value in choices if value or key in _ALWAYS_RECORDED}

    @property
    def reading(self) -> ReadOptions:
        return ReadOptions(
            symbols=self.symbols,
            window=self.window,
            keep=self.keep,
            alignment=self.alignment,
            bounds=self.bounds,
            lookahead=self.lookahead,
            module=self.module,
        )

    @property
    def target_options(self) -> TargetOptions:
        return TargetOptions(*(getattr(self, field) for field in TargetOptions._fields))

    def differences(self, recorded: "Settings") -> list[str]:
        before = recorded.as_choices()
        return [
            f"{key} is {_shown(now)}, and was {_shown(then)}"
            for key, now in self.as_choices().items()
            if now != (then := before[key])
        ]


def _shown(value: object) -> str:
    if isinstance(value, Mapping):
        return " ".join(f"{name}={number}" for name, number in value.items()) or "unset"
    return "unset" if value is None or value == () else json.dumps(value).strip('"')


def _effort(value: object) -> float:
    try:
        effort = float(words(value))
    except ValueError:
        raise number_error(words(value), "a number", "Write, for example, 0.5 or 4.") from None
    return SearchOptions(effort).effort


def _window(value: object) -> Window:
    steps = arguments.split_window(value.strip("()")) if isinstance(value, str) else value
    return read_window(steps)


def _patterns(value: object) -> tuple[str, ...]:
    return tuple(words(item) for item in (value if isinstance(value, list) else [value]))


def _device(value: object) -> str:
    from memplan.targets.chips import find_device

    return find_device(words(value)).name


SETTING_PARSERS: Mapping[str, Callable[[object], object]] = {
    "planner": lambda value: words(value).strip(),
    "effort": _effort,
    "symbols": named(integer),
    "window": _window,
    "alignment": lambda value: arguments.whole("the alignment", whole(value), 1),
    "keep": _patterns,
    "bounds": named(whole),
    **dict.fromkeys(PASSES, flag),
    "lookahead": whole,
    "module": words,
    "measure": flag,
    "reserve": whole,
    "device": _device,
    "kernels": words,
    "sdk": lambda value: sdk_named(words(value)),
    "with": _patterns,
}
"""How a config or a baseline gives each setting."""


class Tolerance(NamedTuple):
    """The growth that passes: so many bytes, or a share of the baseline."""

    amount: Fraction = Fraction(0)
    is_percent: bool = False

    @classmethod
    def parse(cls, text: str) -> Self:
        text = text.strip()
        if percent := re.fullmatch(r"\+?([0-9]{1,9}(?:\.[0-9]{0,9})?|\.[0-9]{1,9})\s*%", text):
            return cls(Fraction(percent[1]), True)
        count = None if re.fullmatch(r"[0-9]*\.[0-9]*[1-9][0-9]*", text) else as_bytes(text)
        if count is None or count < 0:
            raise number_error(text, "a size or a percentage", "Write, for example, 4KiB or 2.5%.")
        return cls(Fraction(count))

    def allowance(self, baseline_bytes: int) -> int:
        return int(self.amount * baseline_bytes / 100 if self.is_percent else self.amount)

    def __str__(self) -> str:
        return f"{float(self.amount):g}%" if self.is_percent else format_bytes(int(self.amount))


class CheckTarget(NamedTuple):
    file: str
    """As it is opened and shown: relative to the current folder, unless it was given otherwise."""
    label: str | None
    """The name that a config gives it."""
    settings: Settings
    budget: Budget | None
    tolerance: Tolerance
    model_settings: Settings
    """The settings if the file is a model: with the arena options given for all targets."""

    @property
    def name(self) -> str:
        return self.label or Path(self.file).as_posix()

    @property
    def other_files(self) -> tuple[str, ...]:
        """The models that may share its arena."""
        return self.model_settings.others

    @classmethod
    def of(
        cls,
        file: str,
        label: str | None,
        defaults: Choices,
        own: Choices,
        overrides: Choices,
        is_beside_models: bool,
    ) -> Self:
        """`defaults` and `overrides` are for all targets, and `own` for this one."""
        for_model = choices = _merged(defaults, own, overrides)
        if is_beside_models:
            choices = _merged(_without_arena(defaults), own, _without_arena(overrides))
        tolerance = choices.get("tolerance", Tolerance())
        settings = Settings.of(choices)
        return cls(file, label, settings, choices.get("budget"), tolerance, Settings.of(for_model))

    def settings_for(self, spec: Spec) -> Settings:
        """A spec that names a runtime takes the models' reserve too, if it has a limit."""
        if takes_target_options(spec.format):
            return self.model_settings
        has_limit = self.budget is not None or any(p.capacity is not None for p in spec.pools)
        if spec.runtime and has_limit and not FORMATS[spec.format].is_model:
            return self.settings._replace(reserve=self.model_settings.reserve)
        return self.settings


class Project(NamedTuple):
    """What a run checks, and where that came from."""

    targets: Sequence[CheckTarget]
    choices: Choices
    """Those of the command line, which override the config's."""
    baseline: str | None
    config: str | None = None
    own_baseline: str | None = None
    """The one that the config names, which the command line may have overridden."""
    paths: Sequence[str] = ()
    """Without a config, the files and patterns of the command line."""
    not_targets: Sequence[str] = ()
    """The files that those patterns never name."""


def _merged(*layers: Choices) -> Choices:
    """Later layers of choices win; their symbols and bounds add to the earlier ones'."""
    choices: dict[str, Any] = {}
    for layer in layers:
        for key, value in layer.items():
            if key == "budget" and key in choices:
                choices[key] = merged_budgets(choices[key], value)
            elif isinstance(value, Mapping) and isinstance(choices.get(key), Mapping):
                choices[key] = {**choices[key], **value}
            else:
                choices[key] = value
    return choices


def _without_arena(choices: Choices) -> Choices:
    return {key: value for key, value in choices.items() if key not in _ARENA_KEYS}


def may_hold_models(files: Sequence[str]) -> bool:
    """Whether one of several files is a model for a runtime, or cannot be looked at beforehand."""

    def may_be_model(file: str) -> bool:
        if Path(file).is_dir():
            return False
        if not Path(file).is_file() or not os.access(file, os.R_OK):
            return True
        with Path(file).open("rb") as stream:
            found = recognise(Source(file, stream.read(_SIGNATURE_BYTES)))
        return bool(found and takes_target_options(found.name))

    return len(files) > 1 and any(map(may_be_model, files))


def is_pattern(path: str, folder: str) -> bool:
    return glob.escape(path) != path and not os.path.lexists(Path(folder, path))


def expand(path: str, folder: str, others: Sequence[str]) -> list[str]:
    """The files that a path or pattern names from `folder`. A pattern never names `others`."""
    if not is_pattern(path, folder):
        return [os.path.normpath(Path(folder, path)) if folder else path]
    matches = glob.glob(path, root_dir=folder or None, recursive=True)  # noqa: PTH207 (any path)
    skipped = set(map(os.path.realpath, others))
    files = sorted(
        os.path.normpath(file)
        for file in (Path(folder, match) for match in matches)
        if (not file.is_dir() or is_folder_input(file)) and os.path.realpath(file) not in skipped
    )
    if not files:
        raise InputError(
            f"the pattern {quoted(path)} matches no file",
            f"Mend or remove it. It starts from {quoted(folder) if folder else 'this folder'}.",
        )
    return files


def file_targets(
    paths: Sequence[str], choices: Choices, others: Sequence[str], expand: Expander = expand
) -> list[CheckTarget]:
    """Targets for the command line's files and patterns, each file once."""
    by_path = {os.path.normpath(file): file for path in paths for file in expand(path, "", others)}
    files = list(by_path.values())
    models = may_hold_models(files)
    return [CheckTarget.of(file, None, {}, {}, choices, models) for file in files]
