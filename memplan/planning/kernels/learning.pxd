cimport cython

from memplan.planning.kernels.differences cimport Differences

ctypedef long long i64

cdef i64 OPEN, REFUSED, LENGTH, LINK, EDGES, NONE, RESTART, SHORT

@cython.final
cdef class Learner:
    cdef Differences graph
    cdef i64 waiting, stored, allowance, applied, failures, block, run, bump
    cdef readonly bint found, exhausted
    cdef i64[::1] activity, phase, heap, place, watch, store

    @cython.locals(k=i64)
    cpdef void add(self, i64[::1] a, i64[::1] b, i64[::1] below, i64[::1] above)

    cpdef void cap(self, i64[::1] highest)

    @cython.locals(graph=Differences, until=i64)
    cpdef void advance(self, i64 work)

    @cython.locals(graph=Differences, edge=i64)
    cdef bint _propagate(self) except -1

    @cython.locals(
        graph=Differences, clause=i64, link=i64, at=i64, following=i64, other=i64, k=i64, end=i64)
    cdef bint _visit_watchers(self, i64 refused) noexcept

    cdef void _swap(self, i64 i, i64 j) noexcept

    @cython.locals(edge=i64)
    cdef void _watch(self, i64 clause, i64 k) noexcept

    @cython.locals(k=i64)
    cdef void _blame_clause(self, i64 clause, i64 implied) noexcept

    @cython.locals(graph=Differences)
    cdef void _blame_reason(self, i64 edge) noexcept

    @cython.locals(graph=Differences, level=i64, k=i64, at=i64, counted=i64, unresolved=i64)
    cdef void _learn(self)

    @cython.locals(
        graph=Differences, clause=i64, larger=i64[::1], at=i64, end=i64, back=i64, blames=i64,
        k=i64, edge=i64)
    cdef void _store_clause(self, i64 implied, i64 level)

    @cython.locals(graph=Differences, blames=i64, implied=bint)
    cdef bint _is_implied(self, i64 edge) noexcept

    cdef void _close(self, i64 clause, i64 end) noexcept

    @cython.locals(graph=Differences, k=i64)
    cdef void _undo(self, i64 level) noexcept

    cdef void _restart(self) noexcept

    @cython.locals(
        graph=Differences, stored=i64, k=i64, clause=i64, following=i64, end=i64, useful=bint)
    cdef void _forget(self) noexcept

    @cython.locals(graph=Differences, choice=i64, side=i64)
    cdef void _guess(self) noexcept

    @cython.locals(graph=Differences, edge=i64)
    cdef bint _clashes(self, i64 choice) noexcept

    cdef void _promote(self, i64 choice) noexcept

    cdef void _queue(self, i64 choice) noexcept

    cdef void _rise(self, i64 choice, i64 at) noexcept

    @cython.locals(top=i64, at=i64, child=i64)
    cdef i64 _pop(self) noexcept
