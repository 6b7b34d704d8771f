"""memplan's planner as one of ExecuTorch's memory planning algorithms.

ExecuTorch calls an algorithm once for each graph, a branch's or a loop's before the one around it.
Its tensors are `TensorSpec`s, which have no static types here since ExecuTorch is optional.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import zip_longest
from operator import getitem
from typing import Any

from memplan.core.errors import UnsafeLayoutError, require
from memplan.core.units import align_up
from memplan.planning.layout import run_planner
from memplan.planning.planner import SearchOptions
from memplan.planning.planners import get_planner
from memplan.planning.problem import Problem

_DEFAULT_MEMORY = 1


def planning_pass(*, effort: float = 1.0, **options: Any) -> Any:
    """A pass for `ExecutorchBackendConfig(memory_planning_pass=...)`.

    `effort` is as for `memplan.analyze`. `options` go to ExecuTorch's `MemoryPlanningPass`, such
    as `alloc_graph_input=False`. Where ExecuTorch's own plan is as small, that one is kept.
    """
    search, purpose = SearchOptions(effort), "planning during an export"
    upstream = require("executorch.exir.memory_planning", "executorch", purpose)
    passes = require("executorch.exir.passes.memory_planning_pass", "executorch", purpose)
    callers: dict[Any, Any] = {}

    def memplan_best(alignment: int, specs: Any, graph: Any, signature: Any, padding: int) -> Any:
        places, sizes = _plan(specs, alignment, _taken(graph), padding, search)
        results = {spec: upstream.SpecAllocResult(m, 0, at) for spec, (m, at) in places.items()}
        return upstream.MemoryAlgoResult(results, sizes)

    suite = upstream.MemoryPlanningAlgorithmSuite([upstream.greedy, memplan_best])

    def algorithm(alignment: int, specs: Any, graph: Any, signature: Any, padding: int) -> Any:
        taken = _largest([_taken(graph), *_sizes_of_live_branches(graph, callers)])
        graph.input_mem_buffer_sizes = taken
        return _largest([taken, suite(alignment, specs, graph, signature, padding)])

    class PlanningPass(passes.MemoryPlanningPass):  # type: ignore[name-defined,misc]
        def run(self, graph_module: Any, graph_signature: Any = None) -> Any:
            callers.clear()
            for graph in graph_module.modules():
                for node in graph.graph.nodes if hasattr(graph, "graph") else ():
                    callers.update(dict.fromkeys(_bodies(graph, node), (graph, node)))
            result = super().run(graph_module, graph_signature)
            for view in _views_of_pointers(callers):
                if (spec := view.meta["spec"]).is_static_shape_tensor:
                    view.meta["spec"] = upstream.TensorSpec(spec.dtype, spec.shape)
            return result

    return PlanningPass(memory_planning_algo=algorithm, **options)


def _taken(graph: Any) -> list[int]:
    """By memory, the bytes at its start that other graphs use."""
    return list(getattr(graph, "input_mem_buffer_sizes", None) or ())


def _largest(sizes: Iterable[list[int]]) -> list[int]:
    return [max(column) for column in zip_longest(*sizes, fillvalue=0)]


def _bodies(graph: Any, node: Any) -> list[Any]:
    named = (getattr(graph, n.target, None) for n in node.all_input_nodes if n.op == "get_attr")
    return [body for body in named if hasattr(body, "graph")]


def _sizes_of_live_branches(body: Any, callers: dict[Any, Any]) -> Iterator[list[int]]:
    """What the branches take whose results are still needed while this body runs.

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
    specs: Iterable[Any], alignment: int, taken: list[int], padding: int, search: SearchOptions
) -> tuple[dict[Any, tuple[int, int]], list[int]]:
    """Each tensor's memory and offset, and the size of each memory."""
    memories: defaultdict[int, dict[Any, list[Any]]] = defaultdict(dict)
    for spec in specs:
        spec.realign(alignment)
        root = spec
        while root.inplace_base is not None:
            root = root.inplace_base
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
        layout = run_planner(get_planner("best"), problem, search)
        if layout.stop == "interrupted":
            raise KeyboardInterrupt
        if not layout.valid:
            raise UnsafeLayoutError("the planner's layout is unsafe", "Please report this.")
        floor = align_up(taken[memory], alignment) if memory < len(taken) else 0
        for group, offset in zip(groups.values(), layout.offsets.tolist(), strict=True):
            places.update(dict.fromkeys(group, (memory, floor + offset)))
        sizes[memory] = floor + layout.peak_bytes + padding
    return places, sizes
