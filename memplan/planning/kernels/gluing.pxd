cimport cython

ctypedef long long i64

cdef i64 _STARTING, _STOPPING, _LIVING, _MOST_TO_JOIN, _MOST_TO_COMBINE, _SIZES_PER_TRY
cdef i64 _PIN_WORK, _PRIME, _NONE

@cython.final
cdef class Gluing:
    cdef readonly i64 count, work
    cdef readonly i64[::1] parent, within
    cdef i64 heads, chains, round, pinned, least
    cdef i64[::1] start, stop, size, alignment, pin, net, after, before, group, seen, pins

    @cython.locals(count=i64, entry=i64, i=i64)
    cdef void _list_buffers(self) noexcept

    @cython.locals(before=i64, block=i64)
    cpdef void join_down_to(self, i64 least)

    @cython.locals(count=i64, block=i64, members=i64)
    cpdef bint stack_to_join(self)

    @cython.locals(count=i64, block=i64, members=i64, possible_sizes=i64)
    cpdef bint stack_some_to_join(self, i64 unit)

    @cython.locals(count=i64, block=i64, members=i64)
    cpdef bint stack_within(self, i64 length)

    @cython.locals(block=i64)
    cpdef void flatten(self)

    @cython.locals(start=i64, stop=i64, members=i64, entry=i64, other=i64)
    cdef i64 _gather(self, i64 block) noexcept

    @cython.locals(net=i64, k=i64)
    cdef i64 _net_of(self, i64 members) noexcept

    @cython.locals(block=i64)
    cdef bint _has_match(self, i64 net) noexcept

    @cython.locals(i=i64, j=i64, k=i64, net=i64)
    cdef void _stack_some(self, i64 members) noexcept

    @cython.locals(block=i64, strictest=i64, k=i64, top=i64, alignment=i64, lesser=i64, member=i64)
    cdef void _stack(self, i64 members) noexcept

    @cython.locals(start=i64, stop=i64, net=i64)
    cdef void _list(self, i64 block) noexcept

    @cython.locals(start=i64, stop=i64, net=i64, other=i64, both=i64)
    cdef void _join(self, i64 block) noexcept

    @cython.locals(entry=i64, _=i64, block=i64, edge=i64, matches=bint)
    cdef i64 _find(self, i64 table, i64 step, i64 net, i64 partner) noexcept

    @cython.locals(pinned=i64, free=i64, bottom=i64, alignment=i64, k=i64, i=i64)
    cdef bint _can_join(self, i64 one, i64 other) noexcept

    @cython.locals(entry=i64)
    cdef void _absorb(self, i64 block, i64 within) noexcept

    cdef void _link(self, i64 entry, i64 head) noexcept

    @cython.locals(mixed=i64)
    cdef i64 _head(self, i64 table, i64 one, i64 other) noexcept
