"""Convolutional nets beside eager PyTorch, in both of its memory formats."""

import itertools
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import nn

import netcli
from benchmarks.stepping import netcli_step
from benchmarks.timing import against, duration, interleaved, print_table
from netcli.engine.inference import Inference
from tests.resnet import resnet

SPECS = Path(__file__).parent.parent / "specs"
FORMATS = {"PyTorch": torch.contiguous_format, "PyTorch, channels last": torch.channels_last}
BATCH = 128


def fashion_net():
    def stage(inputs, outputs, pooled=True):
        conv = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
        return [conv, *[nn.MaxPool2d(2)] * pooled, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)]

    trunk = [*stage(1, 32), *stage(32, 64, pooled=False), *stage(64, 64), *stage(64, 128)]
    return nn.Sequential(*trunk, nn.Dropout(0.3), nn.Flatten(), nn.Linear(128 * 3 * 3, 10))


def torch_step(inputs, labels, memory_format):
    net = fashion_net().to(memory_format=memory_format)
    optimizer = torch.optim.AdamW(net.parameters(), 1e-3, weight_decay=0.05, fused=True)
    inputs, labels = torch.from_numpy(inputs), torch.from_numpy(labels)
    batches = itertools.cycle(torch.randperm(len(labels)).split(BATCH))

    def step():
        rows = next(batches)
        optimizer.zero_grad()
        logits = net(inputs[rows].to(memory_format=memory_format))
        nn.functional.cross_entropy(logits, labels[rows], label_smoothing=0.1).backward()
        optimizer.step()

    return step


def training(random):
    spec = SPECS / "fashion_cnn.yaml"
    size = sum(tensor.numel() for tensor in fashion_net().parameters())
    assert netcli.initialize(spec).network.parameters == size
    inputs = random.random((16 * BATCH, 1, 28, 28), np.float32)
    labels = random.integers(10, size=len(inputs))
    peers = {name: torch_step(inputs, labels, each) for name, each in FORMATS.items()}
    return {"netcli": netcli_step(spec, inputs, labels, BATCH)} | peers


def torch_inference(pictures, tensors, memory_format):
    def converted(values):
        tensor = torch.from_numpy(np.ascontiguousarray(values))
        return tensor.contiguous(memory_format=memory_format) if tensor.ndim == 4 else tensor

    weights = {name: converted(values) for name, values in tensors.items()}
    return torch.inference_mode()(partial(resnet, converted(pictures), weights))


def inference(random, count):
    model = netcli.initialize(SPECS / "resnet18.yaml")
    pictures, tensors = random.standard_normal((count, 3, 224, 224), np.float32), model.members[0]
    peers = {name: torch_inference(pictures, tensors, each) for name, each in FORMATS.items()}
    return {"netcli": partial(Inference(model.network, tensors), [pictures])} | peers


def rows():
    random = np.random.default_rng(0)
    tasks = {
        f"fashion_cnn, a training step of {BATCH}": training,
        "ResNet-18, 1 picture": partial(inference, count=1),
        "ResNet-18, 16 pictures": partial(inference, count=16),
    }
    for task, contestants in tasks.items():
        times = interleaved(contestants(random))
        yield [task, duration(times["netcli"]), *(against(times, peer) for peer in FORMATS)]


def main():
    print_table(["Task", "netcli", *FORMATS], rows())


if __name__ == "__main__":
    main()
