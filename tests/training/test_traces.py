"""`trace` follows the path that updates, takes `meta` for the CPU, and refuses other devices."""

import copy
from types import SimpleNamespace

import pytest

import memplan

torch = pytest.importorskip("torch", reason="needs the 'torch' extra")

from torch import nn  # noqa: E402
from torch._subclasses import FakeTensorMode  # noqa: E402

from benchmarks import torch_models as models  # noqa: E402
from memplan.torch import recompute, trace  # noqa: E402


class Trainer:
    def __init__(self):
        torch.set_num_threads(1)
        torch.manual_seed(0)
        self.model = nn.Sequential(nn.Linear(256, 256), nn.Tanh(), nn.Linear(256, 256))
        self.optimizer = torch.optim.AdamW(self.model.parameters())
        self.scaler, self.count = torch.amp.GradScaler("cpu"), 0

    def backward(self, x):
        self.model(x).square().mean().backward()

    def norm(self):
        return nn.utils.clip_grad_norm_(self.model.parameters(), 10)

    def update(self):
        self.optimizer.step()
        self.optimizer.zero_grad()

    def scaled(self, x):
        self.scaler.scale(self.model(x).square().mean()).backward()
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()

    def below_a_threshold(self, x):
        self.backward(x)
        if self.norm().item() < 1:
            self.optimizer.step()
        self.optimizer.zero_grad()

    def above_a_threshold(self, x):
        self.backward(x)
        if float(self.norm()) * 1000 > 2000 or self.count:
            self.update()

    def every_fourth(self, x):
        self.backward(x)
        self.count += 1
        if self.count % 4 == 0:
            self.update()

    def first_of_three(self, x):
        self.backward(x)
        if self.count % 3 == 0:
            self.update()
        self.count += 1

    def by_hand(self, x):
        self.backward(x)
        if 2 * self.norm().item() < 1.5:
            [parameter.grad.repeat(8, 1) for parameter in self.model.parameters()]
        self.model.zero_grad()


@pytest.mark.parametrize(
    "name",
    [
        "scaled",
        "below_a_threshold",
        "above_a_threshold",
        "every_fourth",
        "first_of_three",
        "by_hand",
    ],
)
def test_an_update_that_depends_on_a_value_or_a_counter_is_traced(name):
    trainer, x = Trainer(), torch.randn(8, 256)
    spec = trace(step := getattr(trainer, name), x)
    assert not trainer.optimizer.state and spec.symbols == {"batch": 8}
    trainer.count = int(name == "above_a_threshold")
    lasting = sum(t.nbytes for t in (*trainer.model.parameters(), x))
    true_peak = lasting + models.allocated_peak(lambda: [step(x) for _ in range(8)])
    assert memplan.analyze(spec, effort=0).live_bytes == pytest.approx(true_peak, 0.01)


def test_a_scaler_updates_even_if_the_first_real_step_overflows():
    spec = trace(Trainer().scaled, torch.full((8, 256), torch.inf), run=True, batch_dim=None)
    assert any(tensor.role == "optimizer_state" for tensor in spec.tensors)


def test_an_update_that_never_comes_is_refused_but_an_optimizer_nearby_is_not():
    model, x, loop = nn.Linear(4, 4), torch.ones(2, 4), SimpleNamespace(index=1)
    optimizer = torch.optim.SGD(model.parameters())

    def step(x):
        model(x).sum().backward()
        if loop.index % 4 == 0:
            optimizer.step()

    with pytest.raises(memplan.InputError, match=r"may call SGD.step\(\)"):
        trace(step, x)
    notes = trace(Trainer().backward, torch.ones(2, 256), batch_dim=None).notes
    assert "calls no optimizer" in notes[-1].message


@pytest.mark.parametrize("autocast", [False, True])
def test_a_model_on_meta_gives_the_spec_that_it_gives_on_the_cpu(autocast):
    def traced(model, device):
        optimizer = torch.optim.AdamW(model.to(device).parameters())

        def step(x):
            x = (x.to(device) + torch.arange(32, device=device)) * torch.tensor(1, device=x.device)
            with torch.autocast("cpu", enabled=autocast):
                loss = models.cross_entropy(model(x), x)
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()

        spec = trace(step, torch.zeros(2, 32, dtype=torch.long, device=device), batch_dim=None)
        assert {parameter.device.type for parameter in model.parameters()} == {device}
        return [(t.name, t.nbytes) for t in spec.tensors], [(o.name, o.scratch) for o in spec.ops]

    model = models.transformer(1, 64, 40)
    assert traced(copy.deepcopy(model), "meta") == traced(model, "cpu")


@pytest.mark.filterwarnings("ignore:CUDA is not available")
@pytest.mark.parametrize("function", [trace, lambda *args: recompute(*args, budget="1 MiB")])
def test_other_devices_are_refused(function):
    model, x = nn.Linear(4, 4), torch.ones(2, 4)
    with FakeTensorMode():
        on_gpu = torch.empty(2, 4, device="cuda")

    def mixed(x, **options):
        with torch.autocast("cuda", **options):
            return model(x).sum()

    for step, argument in [
        (mixed, x),
        (torch.autocast("cuda")(lambda x: model(x).sum()), x),
        (lambda x: model(x).sum(), on_gpu),
        (lambda x: model(x + on_gpu).sum(), x),
    ]:
        with pytest.raises(memplan.InputError, match=r"(?s)cuda.*_record_memory_history"):
            function(step, argument)
    with torch.autocast("cuda"), pytest.raises(memplan.InputError, match="autocast"):
        function(lambda x: model(x).sum(), x)
    function(lambda x: mixed(x, enabled=False), x)


def test_a_kernel_that_has_no_fake_for_its_operands_is_run_for_its_shapes():
    """Grouped experts, as in Mixtral: the fake kernel takes only bfloat16."""
    experts, ends = nn.Parameter(torch.randn(2, 8, 8)), torch.tensor([4, 16], dtype=torch.int32)
    x = torch.randn(16, 8)

    def loss_of(x):
        return torch._grouped_mm(x, experts, ends).square().sum()

    spec = trace(lambda x: loss_of(x).backward(), x, batch_dim=None)
    assert {t.name: t.dims for t in spec.tensors}["grouped_mm"] == (16, 8)
    recompute(loss_of, x, budget="1 MiB")(x)
    assert torch.equal(experts.grad, torch.autograd.grad(loss_of(x), experts)[0])
