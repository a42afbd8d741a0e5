"""Three blocks and a wide head, under AdamW."""

import cpu_allocator  # noqa: F401
import torch
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.Linear(64, 256), nn.GELU(), nn.Linear(256, 64)) for _ in range(3)
        )
        self.head = nn.Linear(64, 2000)

    def forward(self, x):
        for block in self.blocks:
            x = x + block(x)
        return self.head(x).logsumexp(-1).mean()


model = Net()
optimizer = torch.optim.AdamW(model.parameters())
for _ in range(20):
    model(torch.randn(500, 64)).backward()
    optimizer.step()
    optimizer.zero_grad()
