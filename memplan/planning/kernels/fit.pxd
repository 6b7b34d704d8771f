cimport cython

ctypedef long long i64

cdef i64 NONE, MAX_NODES

@cython.final
cdef class Occupancy:
    cdef i64 grain, leaves, used, wholes, parts, walks, gap_start, gap_end
    cdef i64[::1] lo, hi, store, begin, end, limit, whole, part, at, stop, ever_whole

    @cython.locals(buffer=i64, k=i64)
    cdef void _mark_whole_nodes(self) noexcept

    cdef void focus(self, i64 buffer) noexcept

    @cython.locals(middle=i64)
    cdef void _descend(self, i64 node, i64 left, i64 right, i64 lo, i64 hi) noexcept

    cdef void _walk(self, i64 ranges) noexcept

    @cython.locals(cursor=i64, reach=i64, ceiling=i64, k=i64, at=i64, stop=i64)
    cdef void next_gap(self, i64 size, i64 alignment) noexcept

    @cython.locals(k=i64)
    cdef void occupy(self, i64 bottom, i64 top)

    @cython.locals(at=i64, end=i64, after=i64, middle=i64, shift=i64, i=i64)
    cdef void _insert(self, i64 ranges, i64 bottom, i64 top)

    @cython.locals(length=i64, room=i64, larger=i64[::1], i=i64)
    cdef void _make_room(self, i64 ranges)

@cython.locals(i=i64, start=i64, shortest=i64)
cpdef void fit_gaps(
    Occupancy space, i64[::1] size, i64[::1] alignment, i64[::1] offsets,
    bint smallest, i64 offered_from, i64 kept_from)

@cython.locals(
    starts=i64[::1], ends=i64[::1], count=i64, i=i64, idle=i64, stacked=i64,
    bucket=i64, offset=i64)
cpdef void fit_buckets(
    Occupancy space, i64[::1] size, i64[::1] alignment, i64[::1] offsets, i64 top)

@cython.locals(count=i64, i=i64, need=i64, chosen=i64, held=i64, k=i64)
cpdef i64 fit_objects(Occupancy space, i64[::1] size, i64[::1] owner, i64[::1] room)

@cython.locals(low=i64, middle=i64)
cdef i64 _first_above(i64[::1] ascending, i64 count, i64 value) noexcept

cdef i64 _align(i64 offset, i64 alignment) noexcept
