"""Train a small transformer in less than half the memory, and get the same weights.

python examples/train_within_budget.py    # needs the 'torch' extra; writes step.yaml
memplan tradeoff step.yaml
"""

import copy

import torch
from torch import nn

import memplan
import memplan.torch

torch.manual_seed(0)
layers = (nn.TransformerEncoderLayer(64, 2, 256, batch_first=True) for _ in range(3))
model = nn.Sequential(nn.Embedding(100, 64), *layers, nn.Linear(64, 100))
reference = copy.deepcopy(model)
optimizer = torch.optim.AdamW(model.parameters())
batches = torch.randint(100, (3, 8, 65))


def loss_of(text, model=model):
    logits = model(text[:, :-1])
    return nn.functional.cross_entropy(logits.flatten(0, 1), text[:, 1:].flatten())


def train_step(text):
    loss_of(text).backward()
    optimizer.step()
    optimizer.zero_grad()


# Where does the memory go? A trace holds no activations, and trains nothing.
spec = memplan.torch.trace(train_step, batches[0])
memplan.save(spec, "step.yaml")
print(f"The whole step takes {memplan.analyze(spec).peak_bytes / 2**20:.1f} MiB.")

# The budget is for what the forward and backward passes allocate.
step = memplan.torch.recompute(loss_of, batches[0], budget="5 MiB")
print(step)

torch.manual_seed(1)
for text in batches:
    step(text)  # in place of loss_of(text).backward()
    optimizer.step()
    optimizer.zero_grad()

# The same training without memplan, dropout included.
torch.manual_seed(1)
optimizer = torch.optim.AdamW(reference.parameters())
for text in batches:
    loss_of(text, reference).backward()
    optimizer.step()
    optimizer.zero_grad()
print("Weights identical:", all(map(torch.equal, model.parameters(), reference.parameters())))
