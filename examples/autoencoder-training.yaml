# One training step of a stack of dense layers, as operators with their costs in FLOPs.
#
#   memplan analyze examples/autoencoder-training.yaml --recompute --budget 2MiB
#   memplan tradeoff examples/autoencoder-training.yaml
name: autoencoder-training
symbols: {batch: 256, width: 128, layers: 8, product: 2 * batch * width * width}

inputs: [h0]
tensors:
  - {name: h0, dims: [batch, width], role: input}
  - {name: "dh{layers}", dims: [batch, width], role: temporary}
  - repeat: layers
    items:
      - {name: "w{i}", dims: [width, width], lifespan: max, role: weight}
      - {name: "z{i}", dims: [batch, width], role: activation}
      - {name: "h{i+1}", dims: [batch, width], role: activation}
      - {name: "dz{i}", dims: [batch, width], role: temporary}
      - {name: "dh{i}", dims: [batch, width], role: temporary, when: i}
      - {name: "dw{i}", dims: [width, width], role: gradient}

ops:
  - repeat: layers
    items:
      - {name: "dense{i}", reads: ["h{i}", "w{i}"], writes: ["z{i}"], cost: product}
      - {name: "gelu{i}", reads: ["z{i}"], writes: ["h{i+1}"], cost: 8 * batch * width}
  - {name: loss, reads: ["h{layers}", h0], writes: ["dh{layers}"], cost: batch * width}
  # Back through the layers: layer `layers - 1 - k` comes k-th.
  - repeat: layers
    as: k
    items:
      - name: "gelu{layers-1-k}.back"
        reads: ["dh{layers-k}", "z{layers-1-k}"]
        writes: ["dz{layers-1-k}"]
        cost: 8 * batch * width
      - name: "dense{layers-1-k}.grad"
        reads: ["dz{layers-1-k}", "h{layers-1-k}"]
        writes: ["dw{layers-1-k}"]
        cost: product
      - name: "dense{layers-1-k}.back"
        reads: ["dz{layers-1-k}", "w{layers-1-k}"]
        writes: ["dh{layers-1-k}"]
        cost: product
        when: layers - 1 - k
      - name: "update{layers-1-k}"
        reads: ["dw{layers-1-k}", "w{layers-1-k}"]
        writes: ["w{layers-1-k}"]
        cost: width * width
