# ResNet-18 inference on 224x224 images (He et al., "Deep Residual Learning for
# Image Recognition", 2015), with batch normalisation folded into the convolutions.
#
# This is the `ops` form: list what each operator reads and writes, and memplan
# works out the steps. A block's input stays live until its `add` has read it.
#
#   memplan analyze examples/resnet18.yaml --tensor layer1.0/out
name: resnet18
symbols: {batch: 1}
alignment: 64
inputs: [image]
outputs: [logits]

tensors:
  image: {dims: [batch, 3, 224, 224]}
  weights: {dims: [11_684_712], lifespan: unmanaged} # mapped from a file
  stem/conv: {dims: [batch, 64, 112, 112]}
  # `in_place` writes a tensor over another. memplan checks that nothing reads the
  # old value afterwards.
  stem/relu: {dims: [batch, 64, 112, 112], in_place: stem/conv}
  stem/pool: {dims: &layer1 [batch, 64, 56, 56]} # `*layer1` repeats these dims

  layer1.0/conv1: {dims: *layer1}
  layer1.0/relu1: {dims: *layer1, in_place: layer1.0/conv1}
  layer1.0/conv2: {dims: *layer1}
  layer1.0/sum: {dims: *layer1, in_place: layer1.0/conv2}
  layer1.0/out: {dims: *layer1, in_place: layer1.0/sum}

  layer1.1/conv1: {dims: *layer1}
  layer1.1/relu1: {dims: *layer1, in_place: layer1.1/conv1}
  layer1.1/conv2: {dims: *layer1}
  layer1.1/sum: {dims: *layer1, in_place: layer1.1/conv2}
  layer1.1/out: {dims: *layer1, in_place: layer1.1/sum}

  layer2.0/conv1: {dims: &layer2 [batch, 128, 28, 28]}
  layer2.0/relu1: {dims: *layer2, in_place: layer2.0/conv1}
  layer2.0/conv2: {dims: *layer2}
  layer2.0/shortcut: {dims: *layer2}
  layer2.0/sum: {dims: *layer2, in_place: layer2.0/conv2}
  layer2.0/out: {dims: *layer2, in_place: layer2.0/sum}

  layer2.1/conv1: {dims: *layer2}
  layer2.1/relu1: {dims: *layer2, in_place: layer2.1/conv1}
  layer2.1/conv2: {dims: *layer2}
  layer2.1/sum: {dims: *layer2, in_place: layer2.1/conv2}
  layer2.1/out: {dims: *layer2, in_place: layer2.1/sum}

  layer3.0/conv1: {dims: &layer3 [batch, 256, 14, 14]}
  layer3.0/relu1: {dims: *layer3, in_place: layer3.0/conv1}
  layer3.0/conv2: {dims: *layer3}
  layer3.0/shortcut: {dims: *layer3}
  layer3.0/sum: {dims: *layer3, in_place: layer3.0/conv2}
  layer3.0/out: {dims: *layer3, in_place: layer3.0/sum}

  layer3.1/conv1: {dims: *layer3}
  layer3.1/relu1: {dims: *layer3, in_place: layer3.1/conv1}
  layer3.1/conv2: {dims: *layer3}
  layer3.1/sum: {dims: *layer3, in_place: layer3.1/conv2}
  layer3.1/out: {dims: *layer3, in_place: layer3.1/sum}

  layer4.0/conv1: {dims: &layer4 [batch, 512, 7, 7]}
  layer4.0/relu1: {dims: *layer4, in_place: layer4.0/conv1}
  layer4.0/conv2: {dims: *layer4}
  layer4.0/shortcut: {dims: *layer4}
  layer4.0/sum: {dims: *layer4, in_place: layer4.0/conv2}
  layer4.0/out: {dims: *layer4, in_place: layer4.0/sum}

  layer4.1/conv1: {dims: *layer4}
  layer4.1/relu1: {dims: *layer4, in_place: layer4.1/conv1}
  layer4.1/conv2: {dims: *layer4}
  layer4.1/sum: {dims: *layer4, in_place: layer4.1/conv2}
  layer4.1/out: {dims: *layer4, in_place: layer4.1/sum}

  pooled: {dims: [batch, 512, 1, 1]}
  features: {dims: [batch, 512], view: pooled} # a reshape: the same bytes
  logits: {dims: [batch, 1000]}

ops:
  - {name: stem.conv, reads: [image, weights], writes: [stem/conv]}
  - {name: stem.relu, reads: [stem/conv], writes: [stem/relu]}
  - {name: stem.pool, reads: [stem/relu], writes: [stem/pool]}

  - {name: layer1.0.conv1, reads: [stem/pool, weights], writes: [layer1.0/conv1]}
  - {name: layer1.0.relu1, reads: [layer1.0/conv1], writes: [layer1.0/relu1]}
  - {name: layer1.0.conv2, reads: [layer1.0/relu1, weights], writes: [layer1.0/conv2]}
  - {name: layer1.0.add, reads: [layer1.0/conv2, stem/pool], writes: [layer1.0/sum]}
  - {name: layer1.0.relu2, reads: [layer1.0/sum], writes: [layer1.0/out]}

  - {name: layer1.1.conv1, reads: [layer1.0/out, weights], writes: [layer1.1/conv1]}
  - {name: layer1.1.relu1, reads: [layer1.1/conv1], writes: [layer1.1/relu1]}
  - {name: layer1.1.conv2, reads: [layer1.1/relu1, weights], writes: [layer1.1/conv2]}
  - {name: layer1.1.add, reads: [layer1.1/conv2, layer1.0/out], writes: [layer1.1/sum]}
  - {name: layer1.1.relu2, reads: [layer1.1/sum], writes: [layer1.1/out]}

  - {name: layer2.0.conv1, reads: [layer1.1/out, weights], writes: [layer2.0/conv1]}
  - {name: layer2.0.relu1, reads: [layer2.0/conv1], writes: [layer2.0/relu1]}
  - {name: layer2.0.conv2, reads: [layer2.0/relu1, weights], writes: [layer2.0/conv2]}
  - {name: layer2.0.shortcut, reads: [layer1.1/out, weights], writes: [layer2.0/shortcut]}
  - {name: layer2.0.add, reads: [layer2.0/conv2, layer2.0/shortcut], writes: [layer2.0/sum]}
  - {name: layer2.0.relu2, reads: [layer2.0/sum], writes: [layer2.0/out]}

  - {name: layer2.1.conv1, reads: [layer2.0/out, weights], writes: [layer2.1/conv1]}
  - {name: layer2.1.relu1, reads: [layer2.1/conv1], writes: [layer2.1/relu1]}
  - {name: layer2.1.conv2, reads: [layer2.1/relu1, weights], writes: [layer2.1/conv2]}
  - {name: layer2.1.add, reads: [layer2.1/conv2, layer2.0/out], writes: [layer2.1/sum]}
  - {name: layer2.1.relu2, reads: [layer2.1/sum], writes: [layer2.1/out]}

  - {name: layer3.0.conv1, reads: [layer2.1/out, weights], writes: [layer3.0/conv1]}
  - {name: layer3.0.relu1, reads: [layer3.0/conv1], writes: [layer3.0/relu1]}
  - {name: layer3.0.conv2, reads: [layer3.0/relu1, weights], writes: [layer3.0/conv2]}
  - {name: layer3.0.shortcut, reads: [layer2.1/out, weights], writes: [layer3.0/shortcut]}
  - {name: layer3.0.add, reads: [layer3.0/conv2, layer3.0/shortcut], writes: [layer3.0/sum]}
  - {name: layer3.0.relu2, reads: [layer3.0/sum], writes: [layer3.0/out]}

  - {name: layer3.1.conv1, reads: [layer3.0/out, weights], writes: [layer3.1/conv1]}
  - {name: layer3.1.relu1, reads: [layer3.1/conv1], writes: [layer3.1/relu1]}
  - {name: layer3.1.conv2, reads: [layer3.1/relu1, weights], writes: [layer3.1/conv2]}
  - {name: layer3.1.add, reads: [layer3.1/conv2, layer3.0/out], writes: [layer3.1/sum]}
  - {name: layer3.1.relu2, reads: [layer3.1/sum], writes: [layer3.1/out]}

  - {name: layer4.0.conv1, reads: [layer3.1/out, weights], writes: [layer4.0/conv1]}
  - {name: layer4.0.relu1, reads: [layer4.0/conv1], writes: [layer4.0/relu1]}
  - {name: layer4.0.conv2, reads: [layer4.0/relu1, weights], writes: [layer4.0/conv2]}
  - {name: layer4.0.shortcut, reads: [layer3.1/out, weights], writes: [layer4.0/shortcut]}
  - {name: layer4.0.add, reads: [layer4.0/conv2, layer4.0/shortcut], writes: [layer4.0/sum]}
  - {name: layer4.0.relu2, reads: [layer4.0/sum], writes: [layer4.0/out]}

  - {name: layer4.1.conv1, reads: [layer4.0/out, weights], writes: [layer4.1/conv1]}
  - {name: layer4.1.relu1, reads: [layer4.1/conv1], writes: [layer4.1/relu1]}
  - {name: layer4.1.conv2, reads: [layer4.1/relu1, weights], writes: [layer4.1/conv2]}
  - {name: layer4.1.add, reads: [layer4.1/conv2, layer4.0/out], writes: [layer4.1/sum]}
  - {name: layer4.1.relu2, reads: [layer4.1/sum], writes: [layer4.1/out]}

  - {name: avgpool, reads: [layer4.1/out], writes: [pooled]}
  - {name: fc, reads: [features, weights], writes: [logits]}
