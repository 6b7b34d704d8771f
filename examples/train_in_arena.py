"""Trains a small perceptron with every array inside one planned arena.

    python examples/train_in_arena.py

It then trains the same network on separate arrays, and shows that the results agree bit for bit.
"""

import numpy as np

import memplan

BATCH, WIDTHS, EPOCHS, RATE = 64, (16, 48, 48, 48, 4), 200, np.float32(0.05)
LAYERS = range(1, len(WIDTHS))


# Each kernel writes into arrays that it is given; none makes one of a tensor's size.
def dense(x, weight, bias, out):
    np.matmul(x, weight, out=out)
    out += bias


def squash(x, out):
    np.tanh(x, out=out)


def loss(out, target, grad, total):
    np.subtract(out, target, out=grad)
    np.einsum("ij,ij->", grad, grad, out=total)
    total /= 2 * BATCH
    grad /= BATCH


def gradients(x, grad, weight_grad, bias_grad):
    np.matmul(x.T, grad, out=weight_grad)
    grad.sum(axis=0, out=bias_grad)


def derivative(grad, weight, x, x_grad, slope):
    np.matmul(grad, weight.T, out=x_grad)
    np.square(x, out=slope)
    np.subtract(1, slope, out=slope)
    x_grad *= slope


def descend(parameter, grad):
    grad *= RATE
    parameter -= grad


def program():
    """One iteration: at each step, a kernel and the names of its tensors."""
    for i in LAYERS:
        yield dense, (f"x{i - 1}", f"w{i}", f"b{i}", f"z{i}")
        if i != LAYERS[-1]:
            yield squash, (f"z{i}", f"x{i}")
    yield loss, (f"z{LAYERS[-1]}", "target", f"dz{LAYERS[-1]}", "loss")
    for i in reversed(LAYERS):
        yield gradients, (f"x{i - 1}", f"dz{i}", f"dw{i}", f"db{i}")
        if i != LAYERS[0]:
            yield derivative, (f"dz{i}", f"w{i}", f"x{i - 1}", f"dz{i - 1}", f"slope{i - 1}")
        yield descend, (f"w{i}", f"dw{i}")
        yield descend, (f"b{i}", f"db{i}")


def tensors():
    """Each tensor's name, dims and further arguments."""
    yield "x0", (BATCH, WIDTHS[0]), {"lifespan": "max"}
    yield "target", (BATCH, WIDTHS[-1]), {"lifespan": "max"}
    yield "loss", (), {"lifespan": "max"}
    for i in LAYERS:
        rows = BATCH, WIDTHS[i]
        for name, dims in ((f"w{i}", WIDTHS[i - 1 : i + 1]), (f"b{i}", WIDTHS[i : i + 1])):
            yield name, dims, {"lifespan": "max"}
            yield f"d{name}", dims, {}
        yield f"z{i}", rows, {}
        yield f"dz{i}", rows, {}
        if i != LAYERS[-1]:
            yield f"x{i}", rows, {"in_place": f"z{i}"}
            yield f"slope{i}", rows, {}


def planned_pool(planner="best"):
    # The same alignment as `separate_arrays` gives: BLAS may sum in another order without it.
    pool, steps = memplan.TensorPool(alignment=64), list(program())
    for name, dims, more in tensors():
        orders = [step for step, (_, names) in enumerate(steps) if name in names]
        pool.request_tensor(name, dims, orders, **more)
    pool.finalize(planner)
    return pool


def separate_arrays():
    return {name: np.asarray(memplan.HostTensor("float32", dims)) for name, dims, _ in tensors()}


def train(arrays):
    """The loss at every epoch, and the final parameters."""
    chance = np.random.default_rng(0)
    arrays["x0"][...] = chance.normal(size=arrays["x0"].shape)
    arrays["target"][...] = np.sin(arrays["x0"][:, : WIDTHS[-1]])
    for i in LAYERS:
        arrays[f"w{i}"][...] = chance.normal(0, WIDTHS[i - 1] ** -0.5, arrays[f"w{i}"].shape)
    losses = []
    for _ in range(EPOCHS):
        for kernel, names in program():
            kernel(*(arrays[name] for name in names))
        losses.append(float(arrays["loss"]))
    return losses, [arrays[f"{kind}{i}"].tobytes() for i in LAYERS for kind in "wb"]


def main():
    pool = planned_pool()
    pool.allocate()
    in_arena = train({name: np.asarray(pool[name]) for name in pool})
    pool.deallocate()

    arrays = separate_arrays()
    identical = train(arrays) == in_arena
    print(f"loss: {in_arena[0][0]:.3f} at first, {in_arena[0][-1]:.3f} after {EPOCHS} epochs")
    print(f"arena: {pool.layout.peak_bytes:,} bytes")
    print(f"separate arrays: {sum(array.nbytes for array in arrays.values()):,} bytes")
    print("bit-identical" if identical else "DIFFERENT")
    return 0 if identical else 1


if __name__ == "__main__":
    raise SystemExit(main())
