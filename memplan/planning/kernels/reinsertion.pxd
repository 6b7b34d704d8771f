cimport cython

ctypedef long long i64

cdef i64 _PLACES, _MOST_DISPLACED, _HEAVIEST, _NONE

@cython.final
cdef class Reinsertion:
    cdef readonly i64 work
    cdef readonly i64[::1] offsets
    cdef i64 count, sections, random, waiting, capacity, next_slide
    cdef i64[::1] lo, hi, size, alignment, pin, weight, gain, placed, order, starts, neighbours
    cdef i64[::1] near, bottom, outline, queue, taken, taken_from, rank

    @cython.locals(i=i64, j=i64)
    cdef void _index(self) noexcept

    @cython.locals(i=i64)
    cpdef void load(self, i64[::1] offsets)

    @cython.locals(i=i64)
    cpdef void limit(self, i64 capacity)

    @cython.locals(until=i64, before=i64)
    cpdef bint advance(self, i64 work)

    @cython.locals(buffer=i64, count=i64, place=i64, taken=i64, allowance=i64, waiting=i64, k=i64)
    cdef void _move(self, i64 position) noexcept

    @cython.locals(
        first=i64, beyond=i64, highest=i64, shifts=i64, k=i64, i=i64, offset=i64, at=i64, count=i64)
    cdef i64 _gather(self, i64 buffer) noexcept

    @cython.locals(
        size=i64, alignment=i64, best=i64, least=i64, compared=i64, _=i64, k=i64, top=i64,
        place=i64, cost=i64, displaced=i64, movable=bint, i=i64)
    cdef i64 _cheap_place(self, i64 buffer, i64 count) noexcept

    @cython.locals(margin=i64, taken=i64, k=i64, i=i64)
    cdef i64 _clear(self, i64 bottom, i64 top, i64 count) noexcept

    @cython.locals(rank=i64, at=i64)
    cdef i64 _take(self, i64 buffer, i64 taken) noexcept

    @cython.locals(
        count=i64, size=i64, alignment=i64, length=i64, floor=i64, best=i64, k=i64, ceiling=i64,
        low=i64, below=i64, above=i64, gap=i64, fill=i64, score=i64)
    cdef bint _insert(self, i64 buffer) noexcept

    @cython.locals(sections=i64, k=i64)
    cdef i64 _touch_below(self, i64 buffer, i64 beyond, i64 floor) noexcept

    @cython.locals(sections=i64, k=i64)
    cdef i64 _touch_above(self, i64 buffer, i64 first, i64 count) noexcept

    cdef i64 _shared(self, i64 one, i64 other) noexcept

    @cython.locals(s=i64, k=i64, i=i64, reach=i64)
    cdef void _slide(self, i64 level) noexcept

    @cython.locals(reach=i64, s=i64)
    cdef i64 _reach(self, i64 buffer) noexcept

    @cython.locals(s=i64)
    cdef void _cover(self, i64 buffer, i64 reach) noexcept

    @cython.locals(gap=i64, k=i64, i=i64, at=i64)
    cdef void _sort(self, i64[::1] buffers, i64 first, i64 beyond) noexcept

    @cython.locals(share=i64)
    cdef i64 _part_of(self, i64 amount) noexcept

    cdef i64 _draw(self, i64 count) noexcept

cdef i64 _align_down(i64 offset, i64 alignment) noexcept
