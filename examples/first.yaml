# A first spec. Each tensor has a shape and the steps that touch it; it is live
# from the first of them to the last. Try: memplan analyze examples/first.yaml
name: first
tensors:
  - {name: image, dims: [3, 32, 32], dtype: uint8, exec_order: [0, 1]}
  - {name: conv1, dims: [8, 32, 32], dtype: int8, exec_order: [1, 2]}
  - {name: pool1, dims: [8, 16, 16], dtype: int8, exec_order: [2, 3]}
  - {name: conv2, dims: [16, 16, 16], dtype: int8, exec_order: [3, 4]}
  - {name: scores, dims: [10], exec_order: [4]} # float32 unless told otherwise
  - {name: weights, size: 42 KiB, lifespan: unmanaged} # in flash: not in the peak
