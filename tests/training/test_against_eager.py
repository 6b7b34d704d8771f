"""`memplan.torch` against eager PyTorch and its allocator."""

import copy
import json
import re
import runpy
from functools import partial

import pytest

import memplan

torch = pytest.importorskip("torch", reason="needs the 'torch' extra")

from torch import nn  # noqa: E402
from torch._subclasses import FakeTensor  # noqa: E402

from benchmarks import torch_models as models  # noqa: E402
from memplan.torch import recompute, trace  # noqa: E402


@pytest.fixture(autouse=True)
def _seeded():
    torch.set_num_threads(1)
    torch.manual_seed(0)


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.lstm = nn.Embedding(10, 32), nn.LSTM(32, 32, 2, batch_first=True)
        self.mix = nn.TransformerEncoderLayer(32, 2, 256, batch_first=True)
        self.norm = nn.InstanceNorm1d(48, track_running_stats=True)

    def forward(self, tokens):
        hidden = self.norm(self.mix(self.lstm(self.embed(tokens))[0]))
        return hidden @ self.embed.weight.T * torch.tensor(0.5)


def tokens(batch=4):
    text = torch.randint(10, (batch, 49))
    return text[:, :-1], text[:, 1:]


def images(batch=4):
    return torch.randn(batch, 3, 64, 64), torch.randint(10, (batch,))


NETWORKS = {
    "transformer": (lambda: models.transformer(2, 32, 10, dropout=0.1), tokens),
    "resnet": (lambda: models.resnet((8, 8, 8, 8, 16)), images),
    "mobilenet": (lambda: models.mobilenet(((8, 1, 1), (8, 2, 1))), images),
    "recurrent": (Recurrent, tokens),
}


def loss_function(model):
    return lambda batch: models.cross_entropy(model(batch[0]), batch[1])


def training_step(model, optimizer):
    def step(batch):
        loss = loss_function(model)(batch)
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        return loss.item()

    return step


def everything(model, optimizer):
    state = [value for own in optimizer.state.values() for value in own.values()]
    gradients = [p.grad for p in model.parameters() if p.grad is not None]
    return [*model.state_dict().values(), *gradients, *state]


def assert_same(some, others):
    assert len(some) == len(others)
    assert all(type(a) is type(b) and torch.equal(a, b) for a, b in zip(some, others, strict=True))


def mlp(width=64):
    layers = (layer for _ in range(4) for layer in (nn.Linear(width, width), nn.Tanh()))
    return nn.Sequential(*layers)


@pytest.mark.parametrize("name", NETWORKS)
def test_three_recomputed_steps_train_as_eager_does_and_within_the_budget(name):
    build, make_batch = NETWORKS[name]
    eager, batches = build(), [make_batch() for _ in range(3)]
    model = copy.deepcopy(eager)
    most = recompute(loss_function(model), batches[0], budget="1 GiB").peak_bytes
    step = recompute(loss_function(model), batches[0], budget=most * 4 // 5)
    assert step.extra_cost > 0 and step.peak_bytes <= most * 4 // 5

    def eager_step(batch):
        (loss := loss_function(eager)(batch)).backward()
        return loss.detach()

    def train(model, step):
        torch.manual_seed(1)
        optimizer, losses = torch.optim.AdamW(model.parameters()), []
        for batch in batches:
            optimizer.zero_grad()
            losses.append(step(batch))
            optimizer.step()
        step(batches[0])  # adds to the gradients that are there
        return [*losses, *everything(model, optimizer), torch.get_rng_state()]

    assert_same(train(model, step), train(eager, eager_step))
    model.zero_grad()
    assert models.allocated_peak(lambda: step(batches[0])) == pytest.approx(step.peak_bytes, 0.02)


@pytest.mark.parametrize("name", ["transformer", "mobilenet"])
def test_a_trace_changes_nothing_and_finds_the_allocators_peak(name):
    build, make_batch = NETWORKS[name]
    model, batch = build(), make_batch(8)
    optimizer = torch.optim.AdamW(model.parameters())
    step = training_step(model, optimizer)
    for _ in range(2):  # without optimizer state and gradients, then with them
        before = [t.clone() for t in (*everything(model, optimizer), torch.get_rng_state())]
        spec = trace(step, batch, batch_dim=None)
        assert_same(before, [*everything(model, optimizer), torch.get_rng_state()])
        step(batch)
    gradients = sum(p.nbytes for p in model.parameters())
    lasting = sum(t.nbytes for t in (*everything(model, optimizer), *batch)) - gradients
    optimizer.zero_grad()
    true_peak = lasting + models.allocated_peak(lambda: (step(batch), step(batch)))
    analysis = memplan.analyze(spec, effort=0)
    assert analysis.live_bytes == pytest.approx(true_peak, 0.05)
    assert {d.severity for d in analysis.diagnostics} == {"info"}
    assert "scratch" in analysis.diagnostics[0].message


def test_a_saved_trace_has_roles_costs_phases_and_a_batch_that_fit_can_vary(run):
    model = mlp()
    optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1)

    def step(x):
        model(x).square().mean().backward()
        optimizer.step()
        scheduler.step()
        optimizer.zero_grad()

    spec = trace(step, torch.randn(100, 64))
    assert (scheduler.last_epoch, optimizer.param_groups[0]["lr"]) == (0, 0.1)
    described = {t.name: (t.role, t.module) for t in spec.tensors}
    assert described["2.weight"] == ("weight", "2")
    assert described["2.weight.grad"] == ("gradient", "2")
    assert described["2.weight.momentum_buffer"] == ("optimizer_state", "2")
    assert described["3/tanh"] == ("activation", "3")
    assert described["3/backward/tanh"] == ("temporary", "3")
    assert {op.name: op.cost for op in spec.ops}["2/addmm"] == 2 * 100 * 64 * 64
    assert len(spec.phases) == 3

    memplan.save(spec, "step.yaml")
    larger = trace(step, torch.randn(333, 64), batch_dim=None)
    scaled = memplan.load("step.yaml", symbols={"batch": 333})
    assert [t.nbytes for t in scaled.tensors] == [t.nbytes for t in larger.tensors]
    assert [op.cost for op in scaled.ops] == [op.cost for op in larger.ops]
    budget = memplan.analyze(larger).peak_bytes
    fit = run("fit", "step.yaml", "--budget", budget, "--format", "json")
    assert json.loads(fit.stdout)["value"] == 333


@pytest.mark.parametrize("keep", [lambda x: x[: len(x) // 2], lambda x: (x @ x.T).flatten()])
def test_sizes_that_are_not_linear_get_no_batch_symbol(keep):
    model = mlp()
    spec = trace(lambda x: keep(model(x)).exp().sum().backward(), torch.randn(8, 64))
    assert not spec.symbols and "no batch symbol" in spec.notes[-1].message


def test_a_step_far_larger_than_memory_is_traced():
    with torch.device("meta"):
        model, x = mlp(1 << 18), torch.empty(1 << 18, 1 << 18)
    spec = trace(lambda x: model(x).sum().backward(), x)
    assert memplan.analyze(spec).peak_bytes > 2 << 40 and spec.symbols == {"batch": 1 << 18}


def test_a_trace_follows_its_inputs_and_needs_a_run_for_other_data():
    model, x = mlp(), torch.randn(8, 64)
    weights = [p.clone() for p in model.parameters()]

    def step(x):
        loss = model(x[x[:, 0] > 0]).sum()
        if torch.isfinite(loss):
            loss.backward()
            torch.optim.SGD(model.parameters(), 1).step()

    with pytest.raises(memplan.InputError, match=r"(?s)test_against_eager.py:\d+.*run=True"):
        trace(step, x)
    dims = {t.name: t.dims for t in trace(step, x, run=True, batch_dim=None).tensors}
    assert dims["1/tanh"] == (int((x[:, 0] > 0).sum()), 64)
    assert all(map(torch.equal, weights, model.parameters()))
    assert all(p.grad is None for p in model.parameters())


class Applied(nn.Module):
    def __init__(self, layer, function):
        super().__init__()
        self.layer, self.function = layer, function

    def forward(self, x):
        return self.function(self.layer, x)


def first(layer, x):
    return layer(x)[0]


def attend(layer, x):
    return nn.functional.scaled_dot_product_attention(*layer(x).chunk(3, -1))


def mean_error(layer, x):
    return nn.functional.mse_loss(layer(x), x)


def upsampler():
    return nn.Sequential(nn.ConvTranspose2d(32, 16, 4, 2), nn.ReLU(), nn.ConvTranspose2d(16, 3, 4))


HIDDEN_MEMORY = {
    "lstm": (lambda: Applied(nn.LSTM(256, 128, batch_first=True), first), (4, 8, 256)),
    "transposed": (upsampler, (4, 32, 8, 8)),
    "volume": (lambda: nn.Sequential(nn.Conv3d(2, 8, 3), nn.Conv3d(8, 8, 3)), (2, 2, 16, 16, 16)),
    "attention": (lambda: Applied(nn.Linear(16, 48), attend), (2, 1, 512, 16)),
    "loss": (lambda: Applied(nn.Linear(64, 64), mean_error), (512, 64)),
}


@pytest.mark.parametrize(("build", "shape"), HIDDEN_MEMORY.values(), ids=HIDDEN_MEMORY)
def test_what_kernels_take_for_themselves_counts_at_any_batch(build, shape, tmp_path):
    model, path = build(), tmp_path / "step.yaml"

    def step(x):
        model(x).square().sum().backward()
        model.zero_grad()

    memplan.save(trace(step, torch.randn(shape)), path)
    for batch in shape[0], 3 * shape[0]:
        x = torch.randn(batch, *shape[1:])
        lasting = sum(t.nbytes for t in (*model.parameters(), x))
        analysis = memplan.analyze(memplan.load(path, symbols={"batch": batch}), effort=0)
        true_peak = lasting + models.allocated_peak(partial(step, x))
        assert analysis.live_bytes == pytest.approx(true_peak, 0.03)
        assert {d.severity for d in analysis.diagnostics} == {"info"}


def test_kernels_whose_scratch_was_not_measured_are_named():
    def unmeasured(function, x, **options):
        notes = trace(function, x, **options).notes
        found = (
            (n.severity, re.search(r"scratch memory of ([\w, ]+)\. [TI]", n.message)) for n in notes
        )
        return [(severity, match[1]) for severity, match in found if match]

    def step(x):
        nn.functional.conv2d(x, x[:1, :, :3, :3]).relu().sum()

    large = torch.empty(64, 64, 1024, 1024, device="meta")
    assert unmeasured(step, large) == [("warning", "convolution")]
    assert unmeasured(step, torch.ones(2, 2, 8, 8)) == []
    assert unmeasured(step, torch.ones(2, 2, 8, 8), scratch=False) == [("info", "convolution")]
    assert unmeasured(lambda x: x.multinomial(1, True), torch.ones(2, 8)) == [
        ("warning", "multinomial")
    ]


MIXED_FORMATS = {
    "padding": lambda: nn.ReflectionPad2d(1),
    "shuffle": lambda: nn.ChannelShuffle(2),
    "log-sigmoid": nn.LogSigmoid,
    "batch norm": lambda: nn.Sequential(nn.BatchNorm2d(16), nn.Softmax(1), nn.Hardswish()),
}


@pytest.mark.parametrize("middle", MIXED_FORMATS.values(), ids=MIXED_FORMATS)
def test_results_have_the_real_kernels_memory_format(middle):
    """The fakes of these layers choose another one for a channels-last image."""
    layers = nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), middle(), nn.Conv2d(16, 16, 3)
    model = nn.Sequential(*layers)
    x = torch.randn(4, 3, 32, 32).contiguous(memory_format=torch.channels_last)

    def loss_of(x):
        return model(x).square().mean()

    def step(x):
        loss_of(x).backward()
        model.zero_grad()

    lasting = sum(t.nbytes for t in (*model.state_dict().values(), x))
    traced = memplan.analyze(trace(step, x, batch_dim=None))
    assert traced.live_bytes == pytest.approx(
        lasting + models.allocated_peak(lambda: step(x)), 0.01
    )
    loss_of(x).backward()
    eager = [parameter.grad for parameter in model.parameters()]
    model.zero_grad()
    recompute(loss_of, x, budget="1 GiB")(x)
    assert all(map(torch.equal, eager, (parameter.grad for parameter in model.parameters())))


def test_a_library_sees_fakes_only_if_its_eager_path_needs_data():
    model, x = mlp(), torch.randn(8, 64)

    def loss_of(x, looks_at_data):
        y = model(x)
        if isinstance(y, FakeTensor) or (looks_at_data and y.isnan().any()):
            return y.nan_to_num().sum() + 1
        return y.sum()

    def names(looks_at_data):
        return {op.name for op in trace(loss_of, x, looks_at_data, batch_dim=None).ops}

    assert "nan_to_num" not in names(False) and "nan_to_num" in names(True)
    assert recompute(loss_of, x, True, budget="1 MiB")(x, True) == model(x).sum()


def test_a_step_may_print_and_keep_its_loss(capsys):
    model, losses = mlp(), []

    def step(x):
        losses.append(model(x).sum())
        print(f"{losses[-1]:.1f}", x[0, :2].tolist())

    trace(step, torch.zeros(8, 64), batch_dim=None)
    assert capsys.readouterr().out == "1.0 [0.0, 0.0]\n"
    with pytest.raises(memplan.InputError, match="holds no data"):
        sum(losses)


def test_the_least_budget_is_named_and_works():
    model, x = mlp(), torch.randn(512, 64)
    with pytest.raises(memplan.InputError, match="the least") as refusal:
        recompute(lambda x: model(x).sum(), x, budget=1000)
    least = int(refusal.value.faults[0].remedy.split("=")[1].split(",")[0])
    assert recompute(lambda x: model(x).sum(), x, budget=least).peak_bytes == least


def test_gradients_reach_what_made_the_arguments():
    model, source = mlp(), torch.randn(32, 64, requires_grad=True)
    step = recompute(lambda x, scale: model(x).sum() * scale, source * 2, 3, budget="1 MiB")
    step(source * 2, 3)
    assert torch.equal(source.grad, torch.autograd.grad(model(source * 2).sum() * 3, source)[0])


def test_the_example_runs(examples, run, capsys):
    runpy.run_path(str(examples / "train_within_budget.py"), run_name="__main__")
    assert "identical: True" in capsys.readouterr().out
