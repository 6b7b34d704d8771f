"""memplan's planner as one of ExecuTorch's memory planning algorithms.

ExecuTorch calls an algorithm once for each graph, a branch's or a loop's before the one around it.
Its tensors are `TensorSpec`s, which have no static types here since ExecuTorch is optional.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import zip_longest
from operator import getitem
from typing import Any

from memplan.core.errors import UnsafeLayoutError, require
from memplan.core.units import align_up
from memplan.executorch.methods import Method, Plan, root_of, share_buffers
from memplan.passes.interface import Interface, Span
from memplan.planning.planner import SearchOptions
from memplan.planning.planners import get_planner
from memplan.planning.problem import Problem
from memplan.planning.separation import plan_separated

_DEFAULT_MEMORY = 1


def planning_pass(*, effort: float = 1.0, reuse_io: bool = False, **options: Any) -> Any:
    """A pass for `ExecutorchBackendConfig(memory_planning_pass=...)`.

    An application that works with ExecuTorch's own plan works with this one. With `reuse_io`, the
    plan may overwrite inputs and outputs that ExecuTorch's leaves intact. `effort` is as for
    `memplan.analyze`.
    `options` go to ExecuTorch's `MemoryPlanningPass`, such as `alloc_graph_input=False`. Where
    ExecuTorch's own plan is as small, that one is kept.
    """
    search, purpose = SearchOptions(effort), "planning during an export"
    upstream = require("executorch.exir.memory_planning", "executorch", purpose)
    passes = require("executorch.exir.passes.memory_planning_pass", "executorch", purpose)
    callers: dict[Any, Any] = {}
    methods: list[Method] = []

    def algorithm(alignment: int, specs: Any, graph: Any, signature: Any, padding: int) -> Any:
        @cache
        def greedy(*taken: int) -> Plan:
            graph.input_mem_buffer_sizes = list(taken)
            found = upstream.greedy(alignment, specs, graph, signature, padding)
            places = {spec: (at.mem_id, at.mem_offset) for spec, at in found.spec_dict.items()}
            return Plan(places, _largest([list(taken), found.bufsizes]))

        method, of_bodies = methods[-1], _taken(graph)
        bodies = (body for body, (owner, _) in callers.items() if owner is graph and of_bodies)
        default = greedy(*_largest(method.default_sizes.get(body, []) for body in bodies))
        live = list(_sizes_of_live_branches(graph, callers))
        method.note_default(graph, default, is_sound=not live)
        taken = _largest([of_bodies, *live])
        is_promised = graph is method.graph and not reuse_io
        interface = _interface(default, method) if is_promised else Interface[Any]()
        ours = _plan(specs, alignment, taken, padding, search, interface)
        plan = min(greedy(*taken), ours, key=lambda plan: sum(plan.sizes))
        for spec, (memory, offset) in plan.places.items():
            spec.mem_id, spec.mem_offset, spec.mem_obj_id = memory, offset, 0
        return plan.sizes

    class PlanningPass(passes.MemoryPlanningPass):  # type: ignore[name-defined,misc]
        def run(self, graph_module: Any, graph_signature: Any = None) -> Any:
            callers.clear()
            for graph in graph_module.modules():
                for node in graph.graph.nodes if hasattr(graph, "graph") else ():
                    callers.update(dict.fromkeys(_bodies(graph, node), (graph, node)))
            arms = [body for body, (_, caller) in callers.items() if _name_of(caller) == "cond"]
            methods.append(Method(graph_module, graph_signature, arms, upstream))
            try:
                result = super().run(graph_module, graph_signature)
            except BaseException:
                methods.clear()  # the pass may be used again, for another export
                raise
            methods[-1].note_own()
            share_buffers(methods, reuse_io)
            for view in _views_of_pointers(callers):
                if (spec := view.meta["spec"]).is_static_shape_tensor:
                    view.meta["spec"] = upstream.TensorSpec(spec.dtype, spec.shape)
            return result

        def run_multimethod(self) -> None:
            """ExecuTorch calls this after a program's last method."""
            methods.clear()
            super().run_multimethod()

    return PlanningPass(memory_planning_algo=algorithm, **options)


def _interface(plan: Plan, method: Method) -> Interface[Any]:
    spans = {
        spec: Span(memory, offset, offset + spec.nbytes())
        for spec, (memory, offset) in plan.places.items()
        if spec.nbytes()
    }
    return Interface.of(spans, method.inputs, method.outputs)


def _taken(graph: Any) -> list[int]:
    """For each memory, how many bytes at its start other graphs use."""
    return list(getattr(graph, "input_mem_buffer_sizes", None) or ())


def _largest(sizes: Iterable[list[int]]) -> list[int]:
    return [max(column) for column in zip_longest(*sizes, fillvalue=0)]


def _bodies(graph: Any, node: Any) -> list[Any]:
    named = (getattr(graph, n.target, None) for n in node.all_input_nodes if n.op == "get_attr")
    return [body for body in named if hasattr(body, "graph")]


def _sizes_of_live_branches(body: Any, callers: dict[Any, Any]) -> Iterator[list[int]]:
    """The buffer sizes of each earlier branch whose result is still needed while this body runs.

    Such a result stays in its branch's memory, and ExecuTorch would lay every body over that.
    """
    while body in callers:
        graph, caller = callers[body]
        nodes = list(graph.graph.nodes)
        now = nodes.index(caller)
        for node in nodes[:now]:
            if _name_of(node) == "cond":
                results = node.meta["spec"]
                results = results if isinstance(results, list | tuple) else [results]
                if any(spec.lifetime[1] >= now for spec in results if hasattr(spec, "lifetime")):
                    yield from (arm.meta["non_const_buffer_sizes"] for arm in _bodies(graph, node))
        body = graph


def _views_of_pointers(callers: dict[Any, Any]) -> Iterator[Any]:
    """The views of a body's operands and results, which must be left out of the plan.

    Such a base has planned bytes, but may be pointed at others. ExecuTorch would give the view the
    planned ones, which nothing writes. A view with no place is made at run time instead.
    """
    for body, (_, caller) in callers.items():
        operands = (node for node in body.graph.nodes if node.op == "placeholder")
        results = (node for node in caller.users if node.target is getitem)
        for base in (*operands, *results):
            yield from (node for node in base.users if _name_of(node) == "view")


def _name_of(node: Any) -> str:
    return getattr(node.target, "__name__", "")


def _plan(
    specs: Iterable[Any],
    alignment: int,
    taken: list[int],
    padding: int,
    search: SearchOptions,
    interface: Interface[Any],
) -> Plan:
    memories: defaultdict[int, dict[Any, list[Any]]] = defaultdict(dict)
    for spec in specs:
        root = root_of(spec)
        memory = _DEFAULT_MEMORY if root.mem_id is None else root.mem_id
        memories[memory].setdefault(root, []).append(spec)
    places, sizes = {}, [0] * (max(memories, default=_DEFAULT_MEMORY) + 1)
    for memory, groups in memories.items():
        problem = Problem(
            [min(spec.lifetime[0] for spec in group) for group in groups.values()],
            [max(spec.lifetime[1] for spec in group) for group in groups.values()],
            [max(spec.allocated_memory for spec in group) for group in groups.values()],
            [alignment] * len(groups),
        )
        number = {spec: i for i, group in enumerate(groups.values()) for spec in group}
        intact = {number[spec] for spec in interface.intact if spec in number}
        apart = {(number[one], number[two]) for one, two in interface.apart if one in number}
        layout = plan_separated(get_planner("best"), problem, search, intact, apart)
        if layout.stop == "interrupted":
            raise KeyboardInterrupt
        if not layout.valid:
            raise UnsafeLayoutError("the planner's layout is unsafe", "Please report this.")
        floor = align_up(taken[memory], alignment) if memory < len(taken) else 0
        for group, offset in zip(groups.values(), layout.offsets.tolist(), strict=True):
            places.update(dict.fromkeys(group, (memory, floor + offset)))
        sizes[memory] = floor + layout.peak_bytes + padding
    return Plan(places, _largest([taken, sizes]))
