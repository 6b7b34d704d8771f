"""Training loops give the same bits with `recompute` as eagerly, or raise an `InputError`."""

import gc
import itertools
import random
import weakref
from collections import UserDict
from contextlib import redirect_stdout
from dataclasses import dataclass
from functools import cache, partial
from io import StringIO
from types import SimpleNamespace

import numpy as np
import pytest

import memplan

torch = pytest.importorskip("torch", reason="needs the 'torch' extra")

from torch import nn  # noqa: E402
from torch.nn import functional as F  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402

from benchmarks.torch_models import allocated_peak  # noqa: E402
from memplan.torch import recompute, trace  # noqa: E402

ROWS, WIDTH = 512, 16
ACTIVATION = 4 * ROWS * WIDTH
LOOPS = {}
WEIGHT = 1.0


def network(middle=nn.GELU, blocks=5):
    layers = (nn.Sequential(nn.Linear(WIDTH, WIDTH), middle(), nn.Tanh()) for _ in range(blocks))
    return nn.Sequential(*layers)


def batch(rows=ROWS):
    return torch.randn(rows, WIDTH)


def eager(loss_of, *_, **__):
    def step(*args, **kwargs):
        result = loss_of(*args, **kwargs)
        loss = result["loss"] if isinstance(result, dict) else result
        (loss[0] if isinstance(loss, tuple) else loss).backward()
        return result

    return step


def train(model, step, before=lambda i: None, steps=3):
    optimizer, losses = torch.optim.AdamW(model.parameters(), 0.01), []
    for i in range(steps):
        before(i)
        losses.append(step(batch()))
        optimizer.step()
        optimizer.zero_grad()
    return [*losses, *model.state_dict().values()]


def loop(activations):
    """Registers a loop with its budget, which is too small for it without reruns."""

    def register(function):
        LOOPS[function.__name__] = function, int(activations * ACTIVATION)
        return function

    return register


def outcome(function, prepare):
    torch.set_num_threads(1)
    torch.manual_seed(0)
    random.seed(0)
    np.random.seed(0)
    results = function(prepare)
    return [*results, torch.get_rng_state(), random.random(), np.random.rand()]


def assert_same(some, others):
    for a, b in zip(some, others, strict=True):
        assert torch.equal(a, b) if isinstance(a, torch.Tensor) else a == b


@loop(11)
def annealed_weights(prepare):
    global WEIGHT
    model, config, table, WEIGHT = network(), SimpleNamespace(a=1.0), {"b": 1.0}, 1.0
    c, d = 1.0, torch.tensor(1.0)

    def loss_of(x):
        return model[2:](model[:2](x * config.a) * table["b"] + c).square().mean() * d * WEIGHT

    def anneal(i):
        global WEIGHT
        nonlocal c, d
        config.a = table["b"] = c = WEIGHT = 1 / (i + 2)
        d = torch.tensor(c)

    return train(model, prepare(loss_of, batch()), anneal)


@loop(11)
def counters(prepare):
    global WEIGHT

    @dataclass(slots=True)
    class Slotted:
        count: int = 0

    class Trainer:
        total = 0

        def __init__(self):
            self.model, self.steps, self.slotted = network(), 0, Slotted()

        def training_step(self, x):
            global WEIGHT
            nonlocal calls
            self.steps, calls, WEIGHT = self.steps + 1, calls + 1, WEIGHT + 1
            self.slotted.count += 1
            Trainer.total += 1
            seen.append(calls)
            array[0] += 1
            counted.add_(1)
            numbers = self.steps, calls, WEIGHT, self.slotted.count, self.total, len(seen), array[0]
            return self.model(x).square().mean() / sum(numbers) / counted.item()

    trainer, calls, seen, array, counted, WEIGHT = Trainer(), 0, [], np.zeros(1), torch.ones(()), 0
    return [*train(trainer.model, prepare(trainer.training_step, batch())), seen]


@loop(11)
def hidden_state_that_starts_as_none(prepare):
    model, state = network(), {"hidden": None}

    def loss_of(x):
        hidden = torch.zeros_like(x) if state["hidden"] is None else state["hidden"].detach()
        state["hidden"] = model(x + hidden)
        return state["hidden"].square().mean()

    step = prepare(loss_of, batch())
    return [*train(model, step), *train(model.eval(), step)]


@loop(11)
def labels_from_the_loop(prepare):
    model, labels = network(), torch.zeros(ROWS, dtype=torch.long)

    def relabel(_):
        nonlocal labels
        labels = torch.randint(WIDTH, (ROWS,))

    return train(model, prepare(lambda x: F.cross_entropy(model(x), labels), batch()), relabel)


@loop(11)
def hooks_added_later(prepare):
    model, log = network(), []

    def add(i):
        if i == 1:
            model[1].register_forward_hook(lambda _, __, y: y * 2)
            model[2].register_forward_hook(lambda _, __, y: log.append(y.detach().numpy().max()))
            model[3].register_full_backward_hook(lambda _, g, __: log.append(g[0].norm().item()))
        if i == 2:
            model[0][0].weight.register_hook(lambda gradient: gradient.clamp(-1e-4, 1e-4))

    return [*train(model, prepare(lambda x: model(x).square().mean(), batch()), add), log]


@loop(11)
def hook_that_decides_by_a_gradient(prepare):
    model = network()

    def loss_of(x):
        (y := model(x)).register_hook(lambda g: g / 2 if g.isfinite().all() else g * 0)
        return y.square().mean()

    return train(model, prepare(loss_of, batch()))


@loop(11)
def logging_now_and_then(prepare):
    model, log, now = network(), [], SimpleNamespace(step=0)

    def loss_of(x):
        for block in model:
            x = block(x)
            if now.step % 2:
                log.append((x.detach().abs().mean().item(), x.detach().tanh().max().item()))
        return x.abs().mean()

    return [*train(model, prepare(loss_of, batch()), lambda i: setattr(now, "step", i)), log]


@loop(11)
def layers_skipped_later(prepare):
    model, skipped = network(), set()

    def loss_of(x):
        for i, block in enumerate(model):
            x = x if i in skipped else block(x)
        return x.square().mean()

    return train(model, prepare(loss_of, batch()), lambda i: skipped.add(2 * i))


@loop(17)
def dropout(prepare):
    model = network(lambda: nn.Sequential(nn.Dropout(0.3), nn.RReLU()))
    step = prepare(lambda x: model(x).square().mean(), batch())
    return train(model, step, lambda i: torch.manual_seed(7) if i == 1 else None)


@loop(11)
def other_generators(prepare):
    model, generator = network(), torch.Generator().manual_seed(3)
    python, numpy = random.Random(1), np.random.default_rng(2)

    def loss_of(x):
        scale = random.random() + np.random.rand() + python.random() + numpy.random()
        noisy = x + torch.randn(x.shape, generator=generator)
        with torch.random.fork_rng():
            torch.manual_seed(5)
            noisy = noisy * torch.rand_like(x)
        return model(noisy * scale).square().mean()

    return train(model, prepare(loss_of, batch()))


@loop(11)
def batch_norm_and_evaluation_between_steps(prepare):
    model, scores = network(lambda: nn.BatchNorm1d(WIDTH)), []

    def evaluate(i):
        with torch.no_grad():
            scores.append(model.eval()(batch()).sum())
        model.train(i != 1)
        model[0][1].momentum = 0.5 / (i + 1)

    return [*train(model, prepare(lambda x: model(x).square().mean(), batch()), evaluate), *scores]


class Averaging(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("assigned", torch.zeros(()))
        self.register_buffer("written", torch.zeros(()))

    def forward(self, x):
        y = F.silu(x - self.assigned - self.written)
        self.assigned = 0.9 * self.assigned + 0.1 * x.detach().mean()
        self.written.lerp_(x.detach().mean(), 0.5)
        return y


@loop(11)
def buffers_that_change_after_they_are_read(prepare):
    model = network(Averaging)
    nn.utils.parametrizations.spectral_norm(model[1][0])
    return train(model, prepare(lambda x: model(x).square().mean(), batch()))


@loop(11)
def in_place_operators(prepare):
    model = network(lambda: nn.ReLU(inplace=True))

    def loss_of(x):
        x.mul_(2)
        for block in model:
            x = block(x).clone()
            x[:, :4] *= 0.5
            x.data.clamp_(-0.3, 0.3)
            x = x.t().unsqueeze_(0)[0].t()
        return x.square().mean()

    return train(model, prepare(loss_of, batch()))


@loop(11)
def assignments_to_data(prepare):
    model, spare = network(), torch.ones(WIDTH)

    def loss_of(x):
        model[1][0].weight.data = model[1][0].weight.data * 0.9
        model[2][0].bias.data, spare.data = spare, model[2][0].bias.detach().clone()
        x = model[0](x)
        x.data = x.data.round(decimals=1)
        return model[1:](x).square().mean()

    return train(model, prepare(loss_of, batch()))


@loop(11)
def cached_tables_and_a_root_of_a_mean(prepare):
    model = network()

    @cache
    def table(rows):
        return torch.arange(rows).sin()[:, None], rows

    def loss_of(x):
        return F.mse_loss(model(x * table(len(x))[0]).sgn() + model(x), x).square().sqrt()

    return train(model, prepare(loss_of, batch()))


@loop(7)
def autocast_and_a_scaler(prepare):
    model, scaler = network(), torch.amp.GradScaler("cpu", growth_interval=1)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)

    def loss_of(x):
        with torch.autocast("cpu"):
            return scaler.scale(model(x).float().square().mean())

    step = prepare(loss_of, batch())
    for _ in range(3):
        step(batch())
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
    return [*model.parameters(), scaler.get_scale()]


@loop(11)
def autocast_around_some_steps(prepare):
    model = network()
    step = prepare(lambda x: model(x).square().mean(), batch())
    with torch.autocast("cpu"):
        losses = [step(batch()), step(batch()), step(batch(100))]
    return [*losses, *train(model, step)]


@loop(11)
def accumulation_clipping_and_a_scheduler(prepare):
    model = network()
    optimizer = torch.optim.SGD(model.parameters(), 0.5, momentum=0.9)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 3)
    step = prepare(lambda x, parts: model(x).square().mean() / parts, batch(), 2)
    for i in range(3):
        for _ in range(i + 1):
            step(batch(), i + 1)
        nn.utils.clip_grad_norm_(model.parameters(), 0.01)
        optimizer.step()
        scheduler.step()
        optimizer.zero_grad(set_to_none=i == 1)
    return list(model.parameters())


@loop(11)
def optimizer_in_the_backward_pass(prepare):
    model = network()

    def update(parameter):
        parameter.data.sub_(parameter.grad)
        parameter.grad = None

    for parameter in model.parameters():
        parameter.register_post_accumulate_grad_hook(update)
    return train(model, prepare(lambda x: model(x).square().mean(), batch()))


@loop(11)
def frozen_thawed_and_replaced_layers(prepare):
    model = network()

    def change(i):
        model[0].requires_grad_(i != 0)
        if i == 2:
            model[3][1] = nn.ELU()
            model[4][0].weight.data = torch.eye(WIDTH)

    return train(model, prepare(lambda x: model(x).square().mean(), batch()), change)


@loop(11)
def exceptions_in_both_passes(prepare):
    model, failure = network(), None

    def fail(phase):
        if failure == phase:
            raise KeyError(phase)

    def loss_of(x):
        (y := model[:2](x)).register_hook(lambda _: fail("backward"))
        fail("forward")
        return model[2:](y).square().mean()

    step = prepare(loss_of, batch())
    for failure in "forward", "backward":
        with pytest.raises(KeyError, match=failure):
            step(batch())
    failure = None
    return train(model, step)


@loop(28)
def gradient_penalty(prepare):
    model = network()

    def loss_of(x):
        y = model(x.requires_grad_()).sum()
        (slope,) = torch.autograd.grad(y, x, create_graph=True)
        return y + slope.square().sum()

    return train(model, prepare(loss_of, batch()))


@loop(15)
def retained_graph(prepare):
    model = network(lambda: nn.Sequential(nn.GELU(), nn.SiLU()), 3)

    def loss_of(x):
        (y := model(x)).mean().backward(retain_graph=True)
        return model(y).square().mean()

    return train(model, prepare(loss_of, batch()))


class Rounding(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        context.sign = x.sign()
        return (8 * x).round() / 8

    @staticmethod
    def backward(context, gradient):
        return gradient * (context.saved_tensors[0] * context.sign < 1)


@loop(12)
def custom_functions_and_checkpoints(prepare):
    model = network(lambda: nn.Dropout(0.1), 7)

    def loss_of(x):
        x = checkpoint(model[1], Rounding.apply(model[0](x)), use_reentrant=False)
        return model[3:](checkpoint(model[2], x, use_reentrant=True)).square().mean()

    return train(model, prepare(loss_of, batch()))


@loop(14)
def formulas_that_differ_under_a_dispatch_mode(prepare):
    model = network()
    return train(model, prepare(lambda x: (model(x) + 1).cumprod(1).prod(1).max(), batch()))


@loop(11)
def decisions_and_shapes_from_data(prepare):
    model = network()

    def loss_of(x):
        y = model(x)[x[:, 0] > 0]
        return y.mean() * y.max().item() if x.sum() > 0 else y.square().mean()

    return train(model, prepare(loss_of, batch()), steps=5)


@loop(11)
def mixture_of_experts(prepare):
    model = nn.ModuleDict({"gate": nn.Linear(WIDTH, 2), "a": network(), "b": network()})

    def loss_of(x):
        shares, y = model.gate(x).softmax(1), torch.zeros_like(x)
        for i, expert in enumerate((model.a, model.b)):
            (rows,) = torch.where(shares.argmax(1) == i)
            y.index_add_(0, rows, expert(x[rows]) * shares[rows, i, None])
        return y.square().mean()

    return train(model, prepare(loss_of, batch()))


@loop(12)
def keywords_mappings_lengths_and_several_results(prepare):
    model = network()

    def loss_of(encoding, *, scale, names):
        logits = model(encoding.pop("x")) * scale
        loss = logits.square().mean()
        return (loss, logits) if names is None else {"logits": logits, "loss": loss}

    step, results = prepare(loss_of, UserDict(x=batch()), scale=1, names=None), []
    for rows in ROWS, 77, ROWS + 30, 77:
        results += step(UserDict(x=batch(rows)), names=None, scale=rows / 100)
    results += step(UserDict(x=batch()), scale=2, names=True).values()
    return [*results, *(parameter.grad for parameter in model.parameters())]


@loop(11)
def masks_that_hide_something_in_some_batches(prepare):
    model, mask = network(), torch.ones(ROWS, 1, dtype=torch.long)

    def loss_of(x, mask):
        for block in model:
            x = block(x) if mask.all() else block(x).sin() * mask
        return x.square().mean()

    step = prepare(loss_of, batch(), mask)
    return train(model, lambda x: step(x, mask), lambda i: mask[-9:].fill_(i % 2))


@loop(11)
def distributed_data_parallel(prepare):
    from torch.distributed.algorithms.ddp_comm_hooks.debugging_hooks import noop_hook
    from torch.testing._internal.distributed.fake_pg import FakeStore

    torch.distributed.init_process_group("fake", store=FakeStore(), rank=0, world_size=1)
    try:
        model = nn.parallel.DistributedDataParallel(network(lambda: nn.BatchNorm1d(WIDTH)))
        model.register_comm_hook(None, noop_hook)
        with pytest.raises(memplan.InputError, match="Trace its"):
            trace(model, torch.ones(2, WIDTH))
        return train(model, prepare(lambda x: model(x).square().mean(), batch()))
    finally:
        torch.distributed.destroy_process_group()


@pytest.mark.parametrize("name", LOOPS)
def test_a_loop_trains_as_it_does_eagerly(name):
    function, limit = LOOPS[name]

    def prepare(loss_of, *args, **kwargs):
        step = recompute(loss_of, *args, budget=limit, **kwargs)
        assert step.extra_cost > 0
        return step

    assert_same(outcome(function, prepare), outcome(function, eager))


def planned(model, x, activations=11):
    torch.set_num_threads(1)
    return recompute(lambda x: model(x).square().mean(), x, budget=activations * ACTIVATION)


def test_each_length_is_planned_once_and_stays_within_the_budget():
    model = network(nn.Dropout)
    model.register_forward_pre_hook(lambda _, inputs: print(len(inputs[0])))
    step, batches = planned(model, batch()), [batch(rows) for rows in (ROWS + 99, ROWS - 50)]
    with redirect_stdout(StringIO()) as output:
        for x in batches:
            step(x)
            model.zero_grad()
        for x in batches:
            peak = allocated_peak(partial(step, x))
            model.zero_grad()
            assert peak == pytest.approx(step.peak_bytes, 0.01) and peak <= 11 * ACTIVATION
    lengths = [int(line) - ROWS for line in output.getvalue().split()]
    assert lengths == [99, 99, -50, -50, 99, -50]


def test_accumulation_holds_no_second_set_of_gradients():
    model, x = nn.Sequential(*(nn.Linear(256, 256) for _ in range(8))), torch.randn(8, 256)
    model(x).sum().backward()
    eager_peak = allocated_peak(lambda: model(x).sum().backward())
    step = recompute(lambda x: model(x).sum(), x, budget=eager_peak)
    assert allocated_peak(lambda: step(x)) <= eager_peak < 2 * model[0].weight.nbytes
    model.zero_grad()
    with pytest.raises(memplan.InputError, match="the least"):  # now the gradients are new
        step(x)


def test_a_step_leaves_only_gradients_and_its_results_behind():
    model, x, results = network(), batch(), []
    model[1].register_forward_hook(
        lambda _, __, y: results.append(weakref.ref(y.untyped_storage()))
    )
    step = planned(model, x)
    gc.disable()
    try:
        loss = step(x)
        assert not loss.requires_grad and [result() for result in results] == [None]
    finally:
        gc.enable()


def test_a_branch_that_needs_more_memory_is_named_and_then_planned():
    model, now = network(), SimpleNamespace(is_late=False)

    def loss_of(x):
        return (model(model(x).erf()) if now.is_late else model(x)).square().mean()

    step, x = recompute(loss_of, batch(), budget=11 * ACTIVATION), batch()
    now.is_late = True
    with pytest.raises(memplan.InputError, match=r"test_loops.py:\d+.*from erf on"):
        step(x)
    assert all(parameter.grad is None for parameter in model.parameters())
    step(x)
    expected = torch.autograd.grad(loss_of(x), list(model.parameters()))
    assert_same(expected, [parameter.grad for parameter in model.parameters()])


def test_a_branch_may_not_pass_the_budget_even_by_a_little():
    model, x, now = network(), batch(), SimpleNamespace(is_late=False)

    def loss_of(x):
        y = model(x)
        return y.square().mean() + y[:8].erf().exp().sum() if now.is_late else y.square().mean()

    torch.set_num_threads(1)
    budget = recompute(loss_of, x, budget=11 * ACTIVATION).peak_bytes
    step, now.is_late = recompute(loss_of, x, budget=budget), True
    with pytest.raises(memplan.InputError, match="would exceed its budget"):
        step(x)
    assert allocated_peak(lambda: step(x)) <= budget


def test_weights_that_a_later_hook_changes_unseen_are_noticed():
    def scale(_):
        for parameter in model.parameters():
            parameter.data.mul_(2)

    step = planned(model := network(blocks=8), batch(), 8)
    model[-1][0].bias.register_hook(scale)
    with pytest.raises(memplan.InputError, match="gave another result"):
        step(batch())


def change_one_element_unseen(model):
    def poke(_, __, y):
        y.detach().numpy()[77, 3] = 5

    for block in model:
        block[0].register_forward_hook(poke)


def overwrite_a_saved_tensor(model):
    model[1].register_forward_hook(lambda _, __, y: y.mul_(2))


def replace_the_data_of_an_operand(model):
    def replace(_, inputs, __):
        inputs[0].data = inputs[0].data.sign()

    model[1].register_forward_hook(replace)


def take_from(iterator):
    return lambda model: model.register_forward_hook(lambda _, __, y: y * next(iterator))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (change_one_element_unseen, "gave another result"),
        (overwrite_a_saved_tensor, "changed in place"),
        (replace_the_data_of_an_operand, "assigns to the .data"),
        (take_from(itertools.count()), "iterator .count"),
        (take_from(itertools.cycle([1, 2])), "iterator .cycle"),
        (take_from(2 * i for i in range(9)), "iterator .generator"),
        (take_from(iter(torch.utils.data.DataLoader([1, 2, 3]))), "iterator"),
        (lambda model: model.requires_grad_(False), "does not require a gradient"),
        (lambda model: model.to("meta"), "meta device"),
    ],
)
def test_what_would_train_another_model_is_refused(change, words):
    change(model := network(blocks=8))
    with pytest.raises(memplan.InputError, match=words):
        planned(model, batch(), 8)(batch())


def test_a_recomputed_step_is_not_traced():
    with pytest.raises(memplan.InputError, match="Trace its loss function"):
        trace(planned(network(), batch()), batch())


def test_a_result_that_is_no_loss_is_refused():
    with pytest.raises(memplan.InputError, match=r"shape \[512, 16\] in place of a loss"):
        recompute(network(), batch(), budget="1 MiB")


def test_a_second_backward_pass_after_the_step_is_refused():
    model, kept = network(), []
    model[1].register_forward_hook(lambda _, __, y: kept.append(y.sin().sum()))
    planned(model, batch())(batch())
    with pytest.raises(memplan.InputError, match="has ended"):
        kept[0].backward()
