# Double buffering: while one tile is filtered, DMA fetches the next from external
# RAM. A transfer runs in the background, so `until` keeps its tile live through the
# operator that waits for it. Two input tiles are live at once, never three.
#
#   memplan analyze examples/dma.yaml --tensor in1
name: dma
symbols: {tiles: 4, rows: 16, width: 640}
alignment: 32 # a cache line
outputs: [edges]

tensors:
  - {name: frame, dims: [tiles * rows, width], dtype: uint8, lifespan: unmanaged}
  - {name: edges, dims: [tiles * rows, width], dtype: uint8, lifespan: unmanaged}
  - repeat: tiles
    as: i
    items:
      - {name: "in{i}", dims: [rows, width], dtype: uint8, pad_to: 32}
      - {name: "out{i}", dims: [rows, width], view: {of: edges, start: [i * rows, 0]}}

ops:
  # `effects` keeps the operators that drive the DMA engine in their order under
  # --reorder, and `after` starts each filter only once the next fetch is under way.
  - {name: fetch0, reads: [frame], writes: [in0], until: wait0, effects: true}
  - {name: wait0, effects: true}
  - repeat: tiles - 1
    as: i
    items:
      - {name: "fetch{i+1}", reads: [frame], writes: ["in{i+1}"], until: "wait{i+1}", effects: true}
      - {name: "filter{i}", reads: ["in{i}"], writes: ["out{i}"], after: ["fetch{i+1}"]}
      - {name: "wait{i+1}", effects: true, after: ["filter{i}"]}
  - {name: "filter{tiles-1}", reads: ["in{tiles-1}"], writes: ["out{tiles-1}"]}
