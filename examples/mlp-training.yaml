# One SGD step of a 784-256-128-10 perceptron, in NNTrainer's execution order.
#
#   memplan analyze examples/mlp-training.yaml --batch 128
#   memplan analyze examples/mlp-training.yaml --set adam=1
#   memplan analyze examples/mlp-training.yaml --window 0:5   # the forward pass alone
name: mlp-training
symbols: {batch: 32, adam: 0}

# Each layer gets four steps: .F (forward), .G (weight gradients), .D (derivative
# for the layer before) and .A (apply the gradients). Forward runs down this list
# and the other three run back up it.
layers: [fc1, relu1, fc2, relu2, fc3, loss]

tensors:
  # The caller owns the batch, so it takes no pool memory.
  - {name: images, dims: [batch, 784], lifespan: unmanaged, exec_order: [fc1.F, fc1.G]}
  - {name: labels, dims: [batch, 10], lifespan: unmanaged, exec_order: [loss.F, loss.D]}

  # Weights outlast the iteration, whatever their orders.
  - {name: fc1/weight, dims: [784, 256], lifespan: max}
  - {name: fc1/bias, dims: [256], lifespan: max}
  - {name: fc2/weight, dims: [256, 128], lifespan: max}
  - {name: fc2/bias, dims: [128], lifespan: max}
  - {name: fc3/weight, dims: [128, 10], lifespan: max}
  - {name: fc3/bias, dims: [10], lifespan: max}

  # `when` drops an entry whose expression is 0: Adam's two moments per parameter.
  - {name: adam/moments, dims: [2, 785 * 256 + 257 * 128 + 129 * 10], lifespan: max, when: adam}

  # The forward pass. Each ReLU is written over its input.
  - {name: fc1/out, dims: [batch, 256], lifespan: forward, exec_order: [fc1.F, relu1.F]}
  - {name: relu1/out, dims: [batch, 256], lifespan: forward, exec_order: [relu1.F, fc2.F], in_place: fc1/out}
  - {name: fc2/out, dims: [batch, 128], lifespan: forward, exec_order: [fc2.F, relu2.F]}
  - {name: relu2/out, dims: [batch, 128], lifespan: forward, exec_order: [relu2.F, fc3.F], in_place: fc2/out}
  - {name: fc3/out, dims: [batch, 10], lifespan: forward, exec_order: [fc3.F, loss.F]}

  # The backward pass needs some of those again; `extend` adds orders and lifespan.
  - {extend: fc3/out, lifespan: calc_derivative, exec_order: [loss.D]}
  - {extend: relu2/out, lifespan: [calc_gradient, calc_derivative], exec_order: [fc3.G, relu2.D]}
  - {extend: relu1/out, lifespan: [calc_gradient, calc_derivative], exec_order: [fc2.G, relu1.D]}

  # Derivatives of the loss by each layer's output.
  - {name: fc3/out.grad, dims: [batch, 10], lifespan: backward, exec_order: [loss.D, fc3.G, fc3.D]}
  - {name: relu2/out.grad, dims: [batch, 128], lifespan: backward, exec_order: [fc3.D, relu2.D]}
  - {name: fc2/out.grad, dims: [batch, 128], lifespan: backward, exec_order: [relu2.D, fc2.G, fc2.D]}
  - {name: relu1/out.grad, dims: [batch, 256], lifespan: backward, exec_order: [fc2.D, relu1.D]}
  - {name: fc1/out.grad, dims: [batch, 256], lifespan: backward, exec_order: [relu1.D, fc1.G]}

  # A weight's gradient lives only until it is applied. `&gradient` names these
  # fields, and `<<` copies them.
  - &gradient {name: fc3/weight.grad, dims: [128, 10], exec_order: [fc3.G, fc3.A], lifespan: backward, weight_gradient: true}
  - {<<: *gradient, name: fc3/bias.grad, dims: [10]}
  - {<<: *gradient, name: fc2/weight.grad, dims: [256, 128], exec_order: [fc2.G, fc2.A]}
  - {<<: *gradient, name: fc2/bias.grad, dims: [128], exec_order: [fc2.G, fc2.A]}
  - {<<: *gradient, name: fc1/weight.grad, dims: [784, 256], exec_order: [fc1.G, fc1.A]}
  - {<<: *gradient, name: fc1/bias.grad, dims: [256], exec_order: [fc1.G, fc1.A]}
