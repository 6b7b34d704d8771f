cimport cython

from memplan.planning.kernels.partial cimport Partial

ctypedef long long i64

cdef i64 _RUNNING, _FOUND, _EXHAUSTED, _GAVE_UP, _HIGH, _LEAST_WEIGHT, _BLAME

@cython.final
cdef class Search:
    cdef readonly i64 area
    cdef readonly i64[::1] offsets, furthest, weight
    cdef Partial partial
    cdef bint fits, snug
    cdef i64 period, random, depth, owner, patience, coarseness, wall_bonus, level_bonus
    cdef i64 state, valley_lo, valley_hi, section, its_choices, its_weight
    cdef i64[::1] choices, priority, guide, bare_before, bare_after
    cdef i64[::1] chosen, forced, mark, parent, start, end, covered
    cdef i64[::1] changed_lo, changed_hi, reason_lo, reason_hi, refusal_lo, refusal_hi

    @cython.locals(partial=Partial, s=i64, i=i64)
    cpdef void restart(self, i64 peak, i64 unit, i64 patience, i64[::1] rank, i64[::1] guide)

    @cython.locals(partial=Partial, until=i64)
    cpdef bint advance(self, i64 work)

    @cython.locals(partial=Partial, buffer=i64, depth=i64, length=i64, area=i64, fits=bint)
    cdef bint _step(self) noexcept

    @cython.locals(partial=Partial, lo=i64, hi=i64, depth=i64, fits=bint)
    cdef bint _backtrack(self) noexcept

    @cython.locals(i=i64)
    cdef void _note_dead_end(self) noexcept

    @cython.locals(partial=Partial, heaviest=i64, weight=i64, start=i64, s=i64)
    cdef void _enter_part(self) noexcept

    @cython.locals(partial=Partial)
    cdef bint _is_forced(self, i64 buffer) noexcept

    @cython.locals(partial=Partial, lo=i64, floor=i64, hi=i64, forced=i64)
    cdef i64 _choose(self) noexcept

    cdef i64 _wall(self, i64 s) noexcept

    @cython.locals(partial=Partial, floor=i64, s=i64, i=i64, candidates=i64, choices=i64, lead=i64)
    cdef i64 _survey(self, i64 lo, i64 hi) noexcept

    @cython.locals(
        partial=Partial, section=i64, floor=i64, left=i64, right=i64, best=i64, best_score=i64,
        i=i64, score=i64, top=i64)
    cdef i64 _best_candidate(self) noexcept

    @cython.locals(partial=Partial, lo=i64, hi=i64, s=i64, i=i64, end=i64)
    cdef void _count_bare(self, i64 floor) noexcept

    @cython.locals(partial=Partial, bare=i64, needless=i64, share=i64, _=i64)
    cdef i64 _snugness(self, i64 buffer) noexcept

    cdef i64 _draw(self, i64 count) noexcept
