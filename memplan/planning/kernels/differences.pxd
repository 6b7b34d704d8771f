cimport cython

ctypedef long long i64

cdef i64 OPEN, TAKEN, APPLIED, REFUSED, LIMIT, VALUE, EARLIER, CAUSE, EDGE, FIELDS
cdef i64 MOST_CELLS, NONE, FAR

@cython.final
cdef class Differences:
    cdef i64 period, taken, level, blames, used
    cdef readonly i64 edges, work
    cdef readonly bint overflowed
    cdef readonly i64[::1] limit
    cdef i64[::1] alignment, tail, weight, state, next_out, first_out, level_of, reason
    cdef i64[::1] other_reason, trail, blamed, is_blamed, taken_before, used_before, latest, events

    @cython.locals(edge=i64)
    cdef void add_choice(self, i64 a, i64 b, i64 below, i64 above) noexcept

    @cython.locals(reach=i64)
    cdef i64 lift(self, i64 edge) noexcept

    @cython.locals(reach=i64)
    cdef i64 slack(self, i64 edge) noexcept

    @cython.locals(start=i64, buffer=i64)
    cdef bint cap(self, i64[::1] highest) except -1

    cdef void take(self, i64 edge, i64 reason, i64 other_reason) noexcept

    cdef void decide(self, i64 edge) noexcept

    @cython.locals(limit=i64, earlier=i64)
    cdef void undo(self, i64 level) noexcept

    @cython.locals(side=i64, start=i64, source=i64, target=i64)
    cdef bint apply(self, i64 edge) except -1

    @cython.locals(
        event=i64, limit=i64, side=i64, value=i64, out=i64, edge=i64, target=i64, reach=i64)
    cdef bint _spread(self, i64 start, i64 source) except -1

    @cython.locals(reach=i64)
    cdef bint _push(self, i64 edge, i64 cause, i64 target) except -1

    @cython.locals(event=i64, larger=i64[::1])
    cdef void _record(self, i64 limit, i64 value, i64 cause, i64 edge)

    @cython.locals(limit=i64, lap=i64, total=i64)
    cdef bint _circles(self, i64 event, i64 start) noexcept

    cdef void blame(self, i64 edge) noexcept

    cdef void blame_misfit(self, i64 edge, i64 event, i64 other) noexcept

    @cython.locals(earlier=i64, edge=i64, alignment=i64)
    cdef void _blame_path(self, i64 event, i64 needed) noexcept

cdef i64 _round_up(i64 value, i64 alignment) noexcept
