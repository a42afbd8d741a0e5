"""Trains two steps in each way of compiling. With GEMMs alone, Inductor needs no C++ compiler."""

import sys
from functools import partial

import torch
from torch import nn


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.up = nn.Linear(4, 8, bias=False)
        self.mlp = nn.Sequential(nn.Linear(8, 4, bias=False))

    def forward(self, x):
        x = self.up(x)
        if breaks:
            torch._dynamo.graph_break()
        return self.mlp(x)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList([Block(), Block()])

    def forward(self, x):
        for block in self.blocks:
            x = block(x)
        return x


def call(module, x):
    return module(x)


for way in sys.argv[1:]:
    torch._dynamo.reset()
    breaks, net = way == "break", Net()
    forward, optimizer = net, torch.optim.SGD(net.parameters())
    if way == "blocks":
        net.blocks = nn.ModuleList(torch.compile(block) for block in net.blocks)
    elif way == "function":
        forward = partial(torch.compile(call), net)
    elif way != "eager":
        forward = torch.compile(net)
    for rows in (2, 3 if way == "resized" else 2):
        forward(torch.ones(rows, 4, requires_grad=True)).sum().backward()
        optimizer.step()
    del forward, net, optimizer
