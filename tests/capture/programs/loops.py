"""Ordinary loops, each run in a process of its own under an annotator whose NVTX keeps a list.

`work(name)` stands for a kernel: it notes the ranges that are open. Prints all as JSON.
"""

import contextlib
import copy
import gc
import json
import os
import pickle
import sys
import tempfile
import threading
import traceback
import warnings
from unittest import mock

import torch
import torch._dynamo  # Once, and not in each process: it takes seconds.
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader
from tracefold_auto.annotator import Annotator
from tracefold_auto.hooks import Hooks
from tracefold_auto.nvtx import Nvtx
from tracefold_auto.status import Status

LOOPS, OPEN, WORK, NOTES = {}, {}, [], []


def start(text):
    handle = object()
    OPEN[handle] = text
    return handle


def work(name):
    texts = list(OPEN.values())
    steps = [text.split(" ", 2)[2] for text in texts if " step " in text]
    path = [text.split(" ", 2)[2] for text in texts if " range " in text]
    WORK.append([name, " + ".join(steps), "/".join(path)])


def loop(function):
    LOOPS[function.__name__] = function
    return function


class Probe(torch.autograd.Function):
    @staticmethod
    def forward(context, x, name):
        work(name)
        context.name = name
        context.save_for_backward(x)
        return x * 2

    @staticmethod
    def backward(context, gradient):
        context.saved_tensors  # noqa: B018 (makes a checkpoint compute again)
        work(f"{context.name}'")
        return gradient * 2, None


class Leaf(nn.Linear):
    def __init__(self, name):
        super().__init__(4, 4)
        self.name = name

    def forward(self, x):
        return Probe.apply(super().forward(x), self.name)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = Leaf("up"), Leaf("down")

    def forward(self, x):
        return Probe.apply(x + self.down(x=Probe.apply(self.up(x), "between")), "after")


class Net(nn.Module):
    def __init__(self, run=lambda block, x: block(x)):
        super().__init__()
        self.layers, self.run = nn.ModuleList([Block()]), run

    def forward(self, x):
        return {"out": self.run(self.layers[0], x)}


class Batches:
    def __init__(self, count):
        self.count = count

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        work("load")
        return torch.ones(4)


X = torch.ones(1, 4, requires_grad=True)


def trainable(name="model"):
    model = Leaf(name)
    return model, torch.optim.SGD(model.parameters(), lr=0.1)


@loop
def layers():
    Probe.apply(Net()(X)["out"], "loss").sum().backward()


@loop
def wrapped():
    nn.DataParallel(Net())(X)["out"].sum().backward()


@loop
def forward_called_directly():
    model = Net()
    with torch.no_grad():
        for _ in range(2):
            model.layers[0].forward(X)


@loop
def checkpointed():
    with torch.utils.checkpoint.set_checkpoint_early_stop(False):
        Net(lambda block, x: checkpoint(block, x, use_reentrant=False))(X)["out"].sum().backward()


@loop
def reentrant():
    Net(lambda block, x: checkpoint(block, x, use_reentrant=True))(X)["out"].sum().backward()


@loop
def two_micro_batches_in_flight():
    first, second = Leaf("first"), Leaf("second")
    model = nn.ModuleDict({"a": first, "b": second})
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for output in (first(X).sum(), second(X).sum()):
        # As Megatron-LM does.
        torch.autograd.Variable._execution_engine.run_backward(
            tensors=(output,),
            grad_tensors=(torch.ones(()),),
            keep_graph=False,
            create_graph=False,
            inputs=(),
            allow_unreachable=True,
            accumulate_grad=True,
        )
    optimizer.step()


@loop
def epochs():
    model, optimizer = trainable()
    train, evaluate = DataLoader(Batches(2)), DataLoader(Batches(2))
    work("set-up")
    for _ in range(2):
        model.train()
        for x in train:
            model(x).sum().backward()
            optimizer.step()
            work("log")
        work("save")
        model.eval()
        for x in evaluate:
            with torch.no_grad():
                model(x)


@loop
def accumulation():
    model, optimizer = trainable()
    for index, x in enumerate(DataLoader(Batches(4))):
        model(x).sum().backward()
        if index % 2:
            optimizer.step()


@loop
def closure():
    model = Leaf("model")

    class Optimizer(torch.optim.SGD):
        def step(self, closure):
            closure()
            work("update")

    optimizer = Optimizer(model.parameters(), lr=0.1)
    for _ in range(2):
        optimizer.step(lambda: model(X).sum().backward())


@loop
def one_class_twice():
    generator, critic = Leaf("generator"), Leaf("critic")
    critic(generator(X))
    generator.cycle = [generator]
    generator = Leaf("replacement")
    generator(X)


@loop
def two_optimizers():
    pairs = trainable("critic"), trainable("generator")
    for _ in range(3):
        for model, optimizer in pairs:
            model(X).sum().backward()
            optimizer.step()


@loop
def skipped_updates():
    (model, optimizer), scaler = trainable(), torch.amp.GradScaler("cpu")
    for _ in range(2):
        scaler.scale(model(X).sum() * float("inf")).backward()
        scaler.step(optimizer)
        scaler.update()


@loop
def teacher():
    (model, optimizer), frozen = trainable(), Leaf("teacher").eval()
    for x in DataLoader(Batches(2)):
        with torch.no_grad():
            target = frozen(x)
        nn.MSELoss()(model(x), target).backward()
        optimizer.step()


@loop
def no_optimizer():
    model = Leaf("model")
    for _ in range(2):
        model(X).sum().backward()


@loop
def inference_without_no_grad():
    model = Leaf("model")
    for _ in range(3):
        model(X)


@loop
@torch.no_grad()
def two_models():
    first, second = Block(), Net()
    for model in (first, second, second):
        model(X)
        work("done")
    WORK[:] = [entry for entry in WORK if entry[0] == "done"]


@loop
@torch.no_grad()
def generation():
    model = nn.Embedding(8, 4)

    def generate(lengths):
        for length in lengths:
            model(torch.zeros(3, length, dtype=torch.long))
            work("sample")

    generate([5, 1, 1])
    thread = threading.Thread(target=generate, args=([4, 5],))  # without a cache
    thread.start()
    thread.join()


@loop
def gradient_penalty():
    model, optimizer = trainable()
    (slope,) = torch.autograd.grad(model(X).sum(), X, create_graph=True)
    (slope.sum() + model(X).sum()).backward()
    optimizer.step()


@loop
def garbage():
    gc.disable()
    gc.callbacks.append(lambda phase, _: phase == "start" and work("collect"))
    Leaf("model")(X)
    gc.collect()


@loop
def errors_and_copies():
    model = Block()
    before = pickle.dumps(model)
    with contextlib.suppress(RuntimeError):
        model(torch.ones(3))
    work("caught")
    assert pickle.dumps(model) == before
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        plain = nn.Sequential(nn.Linear(4, 4))
        script = getattr(torch.jit, "script", copy.copy)  # torch 2.16 has none.
        for other in (copy.deepcopy, script, torch.fx.symbolic_trace):
            assert torch.equal(other(plain)(X), plain(X))


@loop
def annotator_breaks():
    model, optimizer = trainable()
    for index in range(3):
        broken = mock.patch("tracefold_auto.backward.bisect_right", side_effect=OSError("broken"))
        with broken if index == 1 else contextlib.nullcontext():
            model(X).sum().backward()
        optimizer.step()


def awkward_step(model, optimizer):
    """`prod`'s gradient changes under a dispatch mode, and some observers fail on such tensors."""
    torch.manual_seed(0)
    x = torch.randn(50, 4, requires_grad=True)
    model(x).prod(1).sum().backward()
    optimizer.step()
    with warnings.catch_warnings(action="ignore"):
        torch.eye(4).to_sparse_csr() @ torch.ones(4, 4)
        torch.nested.nested_tensor([torch.ones(2), torch.ones(3)]).relu()
    return x.grad


@loop
def counted_training():
    model = nn.Linear(4, 20)
    optimizer = torch.optim.SGD(model.parameters(), lr=0)
    gradients = []
    for _ in range(5):
        gradients.append(awkward_step(model, optimizer))
        work("observed" if "tracefold observed" in OPEN.values() else "timed")
    assert all(torch.equal(gradient, gradients[0]) for gradient in gradients)


@loop
def counted_beside_a_profiler():
    model, optimizer = trainable()
    for index in range(5):
        loss = model(X).sum()
        with torch.profiler.profile() if index == 2 else contextlib.nullcontext() as profiler:
            loss.backward()
        optimizer.step()
        assert index != 2 or any("Backward" in event.name for event in profiler.events())


@loop
def counted_with_a_fault():
    model, optimizer = trainable()
    with mock.patch("tracefold_auto.operators._texts", side_effect=OSError("broken")):
        for _ in range(5):
            model(X).sum().backward()
            optimizer.step()
    assert not torch.autograd._profiler_enabled()


def run(function, folder):
    status = Status(
        json.dumps(
            {
                "folder": folder,
                "traced": True,
                "steps": None,
                "count_work": function.__name__.startswith("counted"),
            }
        )
    )
    annotator = Annotator(status, Nvtx(start, OPEN.pop, NOTES.append))
    annotator.has_gpu = False  # These loops run on the CPU, wherever the tests do.
    Hooks(annotator).install()
    try:
        function()
        annotator.process_ends()
        return {"work": WORK, "notes": NOTES, "open": list(OPEN.values())}
    except Exception:
        return {"error": traceback.format_exc()}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for name in sys.argv[1:] or LOOPS:
            if not os.fork():
                print(json.dumps([name, run(LOOPS[name], folder)]), flush=True)
                os._exit(0)
            os.wait()
