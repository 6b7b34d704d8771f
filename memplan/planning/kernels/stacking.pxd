cimport cython

from memplan.planning.kernels.fit cimport Occupancy

ctypedef long long i64

@cython.final
cdef class Stack:
    cdef i64 leaves, depth, waiting
    cdef readonly i64 placed
    cdef readonly i64[::1] order
    cdef i64[::1] begin, lo, hi, start, stop, cover, peak, heap, rest

    @cython.locals(done=i64, buffer=i64, rest=i64, k=i64)
    cpdef i64 advance(self, i64 work)

    @cython.locals(left=i64, right=i64, height=i64)
    cdef i64 _height(self, i64 lo, i64 hi) noexcept

    @cython.locals(left=i64, right=i64)
    cdef void _raise(self, i64 lo, i64 hi, i64 top) noexcept

    cdef void _cover(self, i64 node, i64 top) noexcept

    @cython.locals(at=i64, child=i64)
    cdef void _sink(self, i64 buffer, i64 rest) noexcept

    cdef bint _precedes(self, i64 at, i64 buffer, i64 rest) noexcept

@cython.locals(work=i64, i=i64, k=i64, count=i64, free=i64, walk=i64, rise=i64)
cpdef i64 fit_pieces(
    Occupancy space, i64[::1] begin, i64[::1] start, i64[::1] stop, i64[::1] alignment,
    i64[::1] address, i64[::1] pinned, i64 first, i64 end)
