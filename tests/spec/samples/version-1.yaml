# Uses every key of version 1. It must keep opening with the same meaning: never edit it.
$schema: spec.schema.json
version: 1
name: sample
symbols: {batch: 2, blocks: 2, width: 4 * batch, training: 0}
alignment: 4
window: [0, 7]
keep: ["st*"]
unread: [stats]
runtime: tflm
residents: {constant_bytes: 1 KiB, state_bytes: 0}
layers: [a, {name: b, trainable: false}]
phases: {forward: [0, 2], backward: [[3, 4], [5, end]]}
step_names: {0: fill}
pools:
  - {name: sram, capacity: 64 KiB, alignment: 16}
  - {name: psram, pad_to: 32}
inputs: [x0]
outputs: [y]
tensors:
  - &hidden {name: x0, dims: [batch, width], dtype: fp16}
  - repeat: blocks
    as: k
    items:
      - {<<: *hidden, name: "x{k+1}"}
  - {name: y, dims: "2x8", dtype: fp16, in_place: x2}
  - {name: corner, dims: [2, 2], view: {of: x0, start: [0, 4]}}
  - {name: weights, size: 1 KiB, lifespan: unmanaged}
  - {name: cache, size: 0x30, lifespan: max, pool: psram, offset: 64}
  - {name: stats, size: 6, exec_order: 1, alignment: 8, pad_to: 8, stored_offset: 128}
  - {name: grad, dims: [3], exec_order: [b.G], lifespan: backward, weight_gradient: true}
  - {extend: grad, exec_order: [a.A, end - 1], lifespan: [forward, calc_gradient]}
  - {name: dma, size: 10, exec_order: [2, 9], continuous: true, pool: [sram, psram]}
  - {name: adam, dims: [width], lifespan: epoch, when: training}
ops:
  - {name: send, reads: [corner], until: block0, effects: true}
  - name: loop
    reads: [weights, cache]
    body:
      - repeat: blocks
        items:
          - {name: "block{i}", reads: ["x{i}"], writes: ["x{i+1}"]}
  - {name: relu, reads: [x2], writes: [y], after: [send], aliasing: elementwise}
notes:
  - {code: dma, severity: info, message: Uses channel 2., tensors: [dma]}
