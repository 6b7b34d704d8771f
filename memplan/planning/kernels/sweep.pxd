cimport cython

ctypedef long long i64

@cython.locals(gone=i64, i=i64)
cpdef void count_overlaps(
    i64[::1] first, i64[::1] last, i64[::1] bottom, i64[::1] top, i64[::1] by_last,
    i64[::1] bottoms, i64[::1] tops, i64[::1] hits)

cdef void _add(i64[::1] tree, i64 rank, i64 amount) noexcept

@cython.locals(total=i64)
cdef i64 _count_below(i64[::1] tree, i64 rank) noexcept
