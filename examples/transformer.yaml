# A 12-layer decoder of GPT-2 small's size (Radford et al., 2019) that takes `seq`
# new tokens, with `past` tokens already in its KV cache.
#
#   memplan analyze examples/transformer.yaml --set seq=1 --set past=1023   # decoding
#   memplan analyze examples/transformer.yaml --set seq=512 --set past=0    # prefill
name: transformer
symbols:
  batch: 1
  seq: 64
  past: 448
  total: past + seq # derived symbols follow --set
  blocks: 12
  heads: 12
  width: 768
  vocab: 50257
alignment: 64
inputs: [tokens]
outputs: [logits]

tensors:
  - {name: tokens, dims: [batch, seq], dtype: int32}
  - &hidden {name: x0, dims: [batch, seq, width], dtype: fp16}
  - repeat: blocks # once for each i from 0; quote names that hold braces
    as: i
    items:
      # The cache outlasts the call. The new keys and values are written straight
      # into their rows of it, through a view that starts at token `past`.
      - {name: "b{i}/cache", dims: [2, batch, total, width], dtype: fp16, lifespan: max}
      - name: "b{i}/new_kv"
        dims: [2, batch, seq, width]
        view: {of: "b{i}/cache", start: [0, 0, past, 0]}
      - {<<: *hidden, name: "b{i}/norm1"}
      - {<<: *hidden, name: "b{i}/query"}
      - {name: "b{i}/scores", dims: [batch, heads, seq, total], dtype: fp16}
      - {name: "b{i}/probs", dims: [batch, heads, seq, total], dtype: fp16, in_place: "b{i}/scores"}
      - {<<: *hidden, name: "b{i}/context"}
      - {<<: *hidden, name: "b{i}/attended"}
      - {<<: *hidden, name: "b{i}/norm2"}
      - {name: "b{i}/up", dims: [batch, seq, 4 * width], dtype: fp16}
      - {name: "b{i}/gelu", dims: [batch, seq, 4 * width], dtype: fp16, in_place: "b{i}/up"}
      - {<<: *hidden, name: "x{i+1}"}
  - {name: last, dims: [batch, width], dtype: fp16} # only the last token predicts
  - {name: logits, dims: [batch, vocab]}

ops:
  - {name: embed, reads: [tokens], writes: [x0]}
  - repeat: blocks
    as: i
    items:
      - {name: "b{i}.norm1", reads: ["x{i}"], writes: ["b{i}/norm1"]}
      - {name: "b{i}.qkv", reads: ["b{i}/norm1"], writes: ["b{i}/query", "b{i}/new_kv"]}
      - {name: "b{i}.scores", reads: ["b{i}/query", "b{i}/cache"], writes: ["b{i}/scores"]}
      - {name: "b{i}.softmax", reads: ["b{i}/scores"], writes: ["b{i}/probs"]}
      - {name: "b{i}.mix", reads: ["b{i}/probs", "b{i}/cache"], writes: ["b{i}/context"]}
      - {name: "b{i}.project", reads: ["b{i}/context", "x{i}"], writes: ["b{i}/attended"]}
      - {name: "b{i}.norm2", reads: ["b{i}/attended"], writes: ["b{i}/norm2"]}
      - {name: "b{i}.up", reads: ["b{i}/norm2"], writes: ["b{i}/up"]}
      - {name: "b{i}.gelu", reads: ["b{i}/up"], writes: ["b{i}/gelu"]}
      - {name: "b{i}.down", reads: ["b{i}/gelu", "b{i}/attended"], writes: ["x{i+1}"]}
  - {name: norm, reads: ["x{blocks}"], writes: [last]}
  - {name: head, reads: [last], writes: [logits]}
