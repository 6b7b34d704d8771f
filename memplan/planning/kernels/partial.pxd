cimport cython

ctypedef long long i64

cdef i64 NONE, MOST_TRAIL

@cython.final
cdef class Partial:
    cdef readonly i64 work
    cdef bint overflowed
    cdef i64 count, sections, capacity, caution, mark, culprit
    cdef i64 start, end, changed_lo, changed_hi, changed_top, reason_lo, reason_hi
    cdef i64[::1] lo, hi, size, alignment, spare, pin, pins, pin_reach, starts, kind
    cdef i64[::1] release, refused, support, blocker, ceiling
    cdef i64[::1] floor, load, tall, crossing
    cdef i64[::1] trail, queue, room, lowest

    @cython.locals(i=i64, twin=i64, s=i64, k=i64, top=i64)
    cdef void _index(self) noexcept

    @cython.locals(i=i64, s=i64, lo=i64, hi=i64, tall=i64)
    cdef bint clear(self, i64 peak, i64 unit, i64 caution) except -1

    @cython.locals(needed=i64, longer=i64[::1])
    cdef bint reserve(self) except -1

    @cython.locals(lo=i64, hi=i64, size=i64, bottom=i64, top=i64, i=i64, release=i64, swaps=bint)
    cdef bint place(self, i64 buffer) noexcept

    @cython.locals(twin=i64)
    cdef bint refuse(self, i64 buffer) noexcept

    @cython.locals(what=i64, old=i64)
    cdef void undo(self, i64 mark) noexcept

    @cython.locals(lo=i64, hi=i64, size=i64, s=i64)
    cdef void _count(self, i64 buffer, i64 sign) noexcept

    cdef bint _swap(self, i64 upper, i64 lower) noexcept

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
        lo=i64, hi=i64, top=i64, s=i64, covered=i64, k=i64, i=i64, release=i64, size=i64,
        start=i64, end=i64, needed=i64, bare_lo=i64, bare_hi=i64)
    cdef bint _check_sections(self) noexcept

    @cython.locals(above=i64)
    cdef i64 _with_margin(self, i64 height) noexcept

    @cython.locals(lo=i64, first=i64, beyond=i64, count=i64, i=i64, gap=i64, k=i64, at=i64)
    cdef i64 _queue_below(self, i64 top) noexcept

    @cython.locals(
        first=i64, beyond=i64, everywhere=i64, covered=i64, i=i64, release=i64, start=i64, end=i64,
        s=i64)
    cdef void _find_high_floors(self, i64 lo, i64 hi) noexcept

    cdef void _set_refused(self, i64 buffer, i64 slot) noexcept

    cdef void _record(self, i64 what, i64 old) noexcept
