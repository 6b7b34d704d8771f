cimport cython

cpdef object position_of(object event)

@cython.locals(
    columns=dict, list_positions=dict, positions=list, row=Py_ssize_t, count=Py_ssize_t)
cdef bint _pack(object container, list slots) except -1

@cython.locals(
    keys=dict, values=dict, unusual=set, outer=list, unpacked=list, in_mapping=bint, is_long=bint,
    nodes=cython.longlong, depth=Py_ssize_t)
cpdef object build_tree(object events, object document, object long_lists)
