"""Reading a saved report back into the `Usage` that it describes, and the `Limits` that it had."""

from collections.abc import Mapping

from memplan.formats.text.fields import FieldReader
from memplan.formats.text.records import named, whole, words
from memplan.formats.text.tree import Fields
from memplan.spec.model import UPSTREAM_SDK, Kernels
from memplan.targets.base import host_scope
from memplan.targets.chips import DEVICES
from memplan.targets.usage import ARENA, FLASH, HEAD, TAIL, UNMANAGED, Limits, Usage, pool_part


def read_usage(
    reader: FieldReader, report: Fields, peaks: Mapping[str, int], capacities: Mapping[str, int]
) -> tuple[Usage, Limits, str]:
    """`peaks` and `capacities` are by pool. The words say what the arena's figure holds for."""
    usage = Usage.of_pools(peaks, reader.get(report, "unmanaged_bytes", whole) or 0)
    parts, asked = dict(usage.parts), {pool_part(name): n for name, n in capacities.items()}
    if (limit := reader.get(report, "unmanaged_budget_bytes", whole)) is not None:
        asked[UNMANAGED] = limit
    if "recording" in report:  # its limits hold for what the allocator took
        for entry in reader.records(report, "recording"):
            part = pool_part(reader.require(entry, "pool", words) or "")
            parts[part] = reader.require(entry, "needed_bytes", whole) or 0
        usage = usage._replace(parts=parts, total_bytes=sum(parts.values()), is_recorded=True)
        return usage, Limits(asked), ""
    if not (arena := reader.get(report, "arena", reader.record)):
        return usage, Limits(asked), ""

    first, needed = next(iter(peaks)), reader.get(arena, "needed_bytes", whole)
    if stated := reader.get(arena, "pool_bytes", named(whole)):  # the arena is made of these pools
        for name in stated.keys() & peaks.keys():
            parts[pool_part(name)] = stated[name]
            if name in capacities:
                asked[pool_part(name)] += stated[name] - peaks[name]
    else:  # the first pool is in the arena, and its capacity is only what that leaves
        del parts[pool_part(first)]
        asked.pop(pool_part(first), None)
    parts[ARENA] = peaks[first] if needed is None else needed
    if (budget := reader.get(arena, "budget_bytes", whole)) is not None:
        asked[ARENA] = budget
    elif first in capacities and needed is None:
        asked[ARENA] = capacities[first]

    scope, memories = host_scope(is_measured="measured" in arena), Limits()
    if device := reader.get(arena, "device", reader.record):
        name, kernels = (reader.require(device, key, words) or "" for key in ("name", "kernels"))
        two_arenas = reader.get(device, "two_arenas", named(whole)) or {}
        parts |= {part: two_arenas.get(f"{part}_bytes", 0) for part in (HEAD, TAIL)}
        parts[FLASH] = reader.get(device, "flash_bytes", whole) or 0
        limits = reader.get(device, "limits", named(whole)) or {}
        asked |= {part: limit for part, limit in limits.items() if part in parts}
        usage = usage._replace(header=reader.get(device, "header", words) or "")
        scope = Kernels(name, kernels, reader.get(device, "sdk", words) or UPSTREAM_SDK).scope
        memories = next((c.limits(parts[FLASH]) for c in DEVICES if c.name == name), memories)
    return (
        usage._replace(parts=parts, is_arena_known=needed is not None),
        memories._replace(asked=asked),
        scope,
    )
