# A deliberately unsafe layout, with three slips that laying out by hand invites.
# `memplan analyze examples/unsafe.yaml` names each one and exits with 1.
name: unsafe
alignment: 16
inputs: [x]
outputs: [y]
tensors:
  # `offset` pins a tensor. x looks finished once conv1 has run, but `add` reads it.
  x: {size: 1 KiB, offset: 0}
  h1: {size: 2 KiB, offset: 1 KiB}
  h2: {size: 1 KiB, offset: 0} # overlap: lands on x
  gate: {size: 1 KiB, in_place: h2} # clobber: `add` still reads h2
  y: {size: 1 KiB, offset: 3080} # misaligned: not a multiple of 16
ops:
  - {name: conv1, reads: [x], writes: [h1]}
  - {name: conv2, reads: [h1], writes: [h2]}
  - {name: sigmoid, reads: [h2], writes: [gate]}
  - {name: add, reads: [x, h2, gate], writes: [y]}
