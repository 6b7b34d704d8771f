# Bytes that change over time. Without any one of trail, gaps and trim, the peak is higher.
#
#   memplan analyze examples/sharing.yaml --map
#   memplan simulate examples/sharing.yaml
trim: true # a group holds only the bytes that its members need
inputs: [image]
outputs: [score]
tensors:
  image: {size: 6 KiB}
  features: {size: 6 KiB}
  # The skip connection waits in another memory at steps 3 and 4, and returns to its offset.
  skip: {size: 1536, gaps: [[3, 4]]}
  wide: {size: 7 KiB}
  slim: {size: 1 KiB, in_place: wide} # with trim, the other 6 KiB of wide are free after it
  mixed: {size: 5 KiB}
  score: {size: 1 KiB}
ops:
  # The kernel has read each byte of its input before its output comes within 512 bytes of it.
  - {name: conv, reads: [image], writes: [features], trail: {image: 512}}
  - {name: branch, reads: [features], writes: [skip]}
  - {name: expand, reads: [features], writes: [wide], trail: {features: 1536}}
  - {name: squeeze, reads: [wide], writes: [slim], scratch: 1 KiB}
  - {name: mix, reads: [slim, skip], writes: [mixed]}
  - {name: head, reads: [mixed], writes: [score]}
