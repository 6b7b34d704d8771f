cimport cython

ctypedef long long i64

@cython.final
cdef class OrderSearch:
    cdef i64[::1] before_start, before, after_start, after, touched_start, touched
    cdef i64[::1] user_start, users, taken, freed, scratch, code
    cdef i64[::1] done, ready, live, rank, key, trail
    cdef i64[::1] move, move_live, move_rank, move_slot, spare, slots
    cdef i64 count, words, width, room, limit, greed, layer, states, moves, takes, frees
    cdef readonly i64 work
    cdef readonly bint truncated

    @cython.locals(word=i64, op=i64)
    cpdef void start(self, i64 live, i64 limit, i64 width, i64 greed)

    cdef void _make_room(self, i64 width)

    @cython.locals(state=i64)
    cpdef i64 run(self, i64 work)

    @cython.locals(state=i64, layer=i64, move=i64)
    cpdef void trace(self, i64[::1] order)

    @cython.locals(options=i64, word=i64, bits=i64, op=i64, option=i64)
    cdef void _expand(self, i64 state) noexcept

    @cython.locals(i=i64, j=i64, buffer=i64, first=bint, last=bint)
    cdef bint _fits(self, i64 state, i64 op) noexcept

    cdef bint _is_done(self, i64 state, i64 op) noexcept

    @cython.locals(key=i64, slot=i64, move=i64, other=i64, its_op=i64)
    cdef void _offer(self, i64 state, i64 op) noexcept

    @cython.locals(word=i64, mine=i64)
    cdef bint _same(self, i64 state, i64 op, i64 other, i64 its_op) noexcept

    @cython.locals(worst=i64, ties=i64, cut=bint, i=i64)
    cdef void _advance(self) noexcept

    @cython.locals(move=i64, parent=i64, op=i64, state=i64, word=i64, i=i64, j=i64, follower=i64)
    cdef void _enter(self, i64 candidate) noexcept

    @cython.locals(i=i64, j=i64, left=i64, right=i64, pivot=i64)
    cdef i64 _rank_at(self, i64 place) noexcept

@cython.locals(one=i64)
cdef i64 _bit(i64 op) noexcept
