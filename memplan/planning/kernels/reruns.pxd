cimport cython

ctypedef long long i64

@cython.final
cdef class Reruns:
    cdef i64 operators, slots, turn
    cdef i64[::1] read_begin, reads, write_begin, writes, size, producer, over, repeatable
    cdef i64[::1] weight, adjustment, cut_used, last, mark, pending
    cdef readonly i64 length, idle_count, peak, cost, work
    cdef readonly double excess
    cdef bint is_trial
    cdef readonly i64[::1] cut_count, cuts, ran, stage, load, stage_load
    cdef readonly i64[::1] idle_value, idle_from, idle_to

    @cython.locals(base=i64, count=i64, k=i64)
    cpdef bint add_cut(self, i64 value, i64 stage)

    @cython.locals(base=i64, count=i64, k=i64)
    cpdef void remove_cut(self, i64 value, i64 stage)

    @cython.locals(value=i64, base=i64, count=i64, k=i64)
    cpdef void drop_unused_cuts(self)

    @cython.locals(stage=i64, count=i64, k=i64, live=i64, p=i64)
    cpdef bint run(self, i64 limit, i64 most_cost, bint is_trial)

    @cython.locals(count=i64, done=i64, op=i64, k=i64, maker=i64, at=i64)
    cdef i64 _gather(self, i64 stage) noexcept

    @cython.locals(base=i64, k=i64)
    cdef bint _is_held(self, i64 value, i64 stage) noexcept

    @cython.locals(p=i64, k=i64, value=i64, before=i64)
    cdef void _perform(self, i64 op, i64 stage) noexcept
