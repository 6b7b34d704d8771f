cimport cython

ctypedef long long i64

cdef i64 NONE, MOST_TRAIL

@cython.final
cdef class Partial:
    cdef readonly i64 work
    cdef bint overflowed, backwards
    cdef i64 count, sections, capacity, mark, culprit
    cdef i64 start, end, changed_lo, changed_hi, changed_bottom, changed_top, reason_lo, reason_hi
    cdef i64[::1] lo, hi, size, alignment, spare, pin, pins, pin_reach, starts, earliest, kind
    cdef i64[::1] release, refused, support, blocker, ceiling
    cdef i64[::1] floor, load, tall, crossing
    cdef i64[::1] trail, queue, room, lowest, tight, tight_before

    @cython.locals(i=i64, twin=i64, s=i64, k=i64, top=i64)
    cdef void _index(self) noexcept

    @cython.locals(i=i64, s=i64, lo=i64, hi=i64, tall=i64)
    cdef bint clear(self, i64 peak, i64 unit) except -1

    @cython.locals(needed=i64, longer=i64[::1])
    cdef bint reserve(self) except -1

    @cython.locals(
        lo=i64, hi=i64, bottom=i64, top=i64, first=i64, beyond=i64, i=i64, release=i64, slot=i64)
    cdef bint place(self, i64 buffer) noexcept

    @cython.locals(twin=i64)
    cdef bint refuse(self, i64 buffer) noexcept

    @cython.locals(what=i64, old=i64)
    cdef void undo(self, i64 mark) noexcept

    @cython.locals(lo=i64, hi=i64, size=i64, s=i64)
    cdef void _count(self, i64 buffer, i64 sign) noexcept

    cdef void _begin_step(self, i64 buffer, i64 bottom, i64 top) noexcept

    cdef bint _propagate(self) noexcept

    cdef i64 _first_in(self, i64 section) noexcept

    cdef bint _sticks_out(self, i64 lower, i64 upper) noexcept

    @cython.locals(alignment=i64, k=i64, beyond=i64, middle=i64, pin=i64, top=i64)
    cdef i64 _settle(self, i64 buffer, i64 offset) noexcept

    cdef bint _raise(self, i64 buffer, i64 release) noexcept

    @cython.locals(first=i64, beyond=i64, waiting=i64, i=i64, mark=i64, k=i64)
    cdef bint _lift_refused(self) noexcept

    @cython.locals(support=i64, blocker=i64)
    cdef bint _still_held(self, i64 buffer) noexcept

    @cython.locals(
        lo=i64, kind=i64, twin=i64, first=i64, beyond=i64, least_top=i64, least_release=i64,
        support=i64, blocker=i64, i=i64, release=i64)
    cdef bint _lift(self, i64 buffer) noexcept

    cdef bint _lift_to(self, i64 buffer, i64 release) noexcept

    cdef void _rely_on(self, i64 lo, i64 hi) noexcept

    @cython.locals(
        tight=i64, lo=i64, hi=i64, k=i64, i=i64, release=i64, size=i64, first=i64, beyond=i64,
        t=i64)
    cdef bint _check_room(self) noexcept

    @cython.locals(k=i64, t=i64, s=i64)
    cdef bint _fit_above(self, i64 height, i64 first, i64 beyond) noexcept

    @cython.locals(top=i64, count=i64, s=i64, room=i64)
    cdef i64 _list_tight(self) noexcept

    @cython.locals(first=i64, beyond=i64, count=i64, top=i64, i=i64, gap=i64, k=i64, at=i64)
    cdef i64 _queue_below(self, i64 lo, i64 hi) noexcept

    @cython.locals(
        lo=i64, hi=i64, s=i64, first=i64, beyond=i64, lowered=i64, i=i64, start=i64, release=i64)
    cdef void _renew_floors(self) noexcept

    cdef void _set_refused(self, i64 buffer, i64 slot) noexcept

    cdef void _record(self, i64 what, i64 old) noexcept
