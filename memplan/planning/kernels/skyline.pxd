cimport cython

ctypedef long long i64

cdef i64 NONE, SLICE, SLEEP_WORK

@cython.final
cdef class Skyline:
    cdef i64 sections, count, leaves, pin_leaves, found, found_under, work
    cdef bint pinned
    cdef i64[::1] size, alignment, curve, box, best, alarm
    cdef i64[::1] pin_lo, pin_hi, pin_bottom, pin_top, height, end, before

    @cython.locals(
        rank=i64[::1], position=i64, waiting=i64, left=i64, allowance=i64, start=i64, level=i64,
        alarm=i64, buffer=i64, resting=i64, clear=i64, tried=i64)
    cpdef void run(self, i64[::1] by_rank, i64[::1] offsets, object report)

    cdef i64 _valley(self, i64 start) noexcept

    @cython.locals(end=i64, left=i64, right=i64)
    cdef i64 _least(self, i64 start, bint asleep) noexcept

    @cython.locals(box=i64, key=i64, child=i64)
    cdef void _search(self, i64 node, i64 start, i64 end, bint asleep) noexcept

    cdef i64 _key(self, i64 node, bint asleep) noexcept

    @cython.locals(node=i64)
    cdef i64 _sleeper(self) noexcept

    @cython.locals(box=i64)
    cdef i64 _clear_of_pins(self, i64 node, i64 buffer, i64 offset) noexcept

    @cython.locals(box=i64, lo=i64, hi=i64, end=i64, level=i64, left=i64)
    cdef void _cover(self, i64 start, i64 buffer, i64 top) noexcept

    @cython.locals(level=i64)
    cdef void _lift(self, i64 start, i64 ceiling) noexcept

    cdef void _merge(self, i64 start) noexcept

    @cython.locals(following=i64)
    cdef void _absorb_next(self, i64 start) noexcept

    cdef void _open(self, i64 start, i64 end, i64 left, i64 level) noexcept

    cdef i64 _level(self, i64 start) noexcept

cdef i64 _align(i64 offset, i64 alignment) noexcept

@cython.locals(leaves=i64)
cdef i64 _leaves_for(i64 count) noexcept

@cython.locals(tree=i64[::1], i=i64)
cdef i64[::1] _tree(i64[::1] values, i64 leaves, i64 sign)

@cython.locals(box=i64[::1], i=i64, at=i64, k=i64)
cdef i64[::1] _boxes(i64[::1] lo, i64[::1] hi, i64 leaves)

cdef void _set(i64[::1] tree, i64 node, i64 value) noexcept
