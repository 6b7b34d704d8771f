# A two-branch vision block on a microcontroller with fast SRAM and slow PSRAM.
#
#   memplan analyze examples/two-memories.yaml            # what has to spill?
#   memplan analyze examples/two-memories.yaml --reorder  # one branch at a time
#   memplan fit examples/two-memories.yaml                # the largest batch
name: two-memories
symbols: {batch: 1}
pools:
  - {name: sram, capacity: 160 KiB, alignment: 16}
  - {name: psram, capacity: 2 MiB, alignment: 64, pad_to: 64} # whole cache lines
inputs: [image]
outputs: [scores]

tensors:
  # A list of pools lets memplan choose, earlier preferred.
  - &any {name: image, dims: [batch, 96, 96, 3], dtype: int8, pool: [sram, psram]}
  - {<<: *any, name: wide, dims: [batch, 48, 48, 48]}
  - {<<: *any, name: deep, dims: [batch, 48, 48, 32]}
  - {<<: *any, name: wide/pooled, dims: [batch, 12, 12, 48]}
  - {<<: *any, name: deep/pooled, dims: [batch, 12, 12, 32]}
  # Without `pool`, a tensor is tied to the first.
  - {name: scores, dims: [batch, 10], dtype: int8}

ops:
  - {name: conv_wide, reads: [image], writes: [wide]}
  - {name: conv_deep, reads: [image], writes: [deep]}
  - {name: pool_wide, reads: [wide], writes: [wide/pooled]}
  - {name: pool_deep, reads: [deep], writes: [deep/pooled]}
  - {name: classify, reads: [wide/pooled, deep/pooled], writes: [scores]}
