# Concat elimination in an Inception-style block: each branch writes straight into its
# channels of the result, so the concat copies nothing and its inputs take no memory.
#
#   memplan analyze examples/concat.yaml --set copy=1   # a concat that copies: 392 KiB
#   memplan analyze examples/concat.yaml                # eliminated: 245 KiB
name: concat
symbols: {batch: 1, side: 28, copy: 0}
alignment: 16
inputs: [x]
outputs: [y]

tensors:
  - {name: x, dims: [batch, side, side, 64], dtype: int8}
  - {name: joined, dims: [batch, side, side, 256], dtype: int8}
  - {name: y, dims: [batch, side // 2, side // 2, 256], dtype: int8}

  # A branch's origin is 0 on every axis but the concat's, where it is the sum of the
  # earlier branches' channels. With channels last, these views are strided.
  - {name: a, dims: [batch, side, side, 64], view: {of: joined, start: [0, 0, 0, 0]}, when: 1 - copy}
  - {name: b, dims: [batch, side, side, 128], view: {of: joined, start: [0, 0, 0, 64]}, when: 1 - copy}
  - {name: c, dims: [batch, side, side, 64], view: {of: joined, start: [0, 0, 0, 192]}, when: 1 - copy}

  # The same branches with memory of their own.
  - {name: a, dims: [batch, side, side, 64], dtype: int8, when: copy}
  - {name: b, dims: [batch, side, side, 128], dtype: int8, when: copy}
  - {name: c, dims: [batch, side, side, 64], dtype: int8, when: copy}

ops:
  - {name: conv1x1, reads: [x], writes: [a]}
  - {name: conv3x3, reads: [x], writes: [b]}
  - {name: conv5x5, reads: [x], writes: [c]}
  - {name: concat, reads: [a, b, c], writes: [joined], when: copy}
  - {name: pool, reads: [joined], writes: [y]}
