"""Convolutional nets beside eager PyTorch, in both of its memory formats."""

import itertools
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn import functional

import netcli
from benchmarks.stepping import netcli_step
from benchmarks.timing import against, duration, interleaved, print_table
from netcli.engine.inference import Inference
from netcli.errors import counted
from netcli.pretrained.sources import pretrained_net
from tests.resnet import resnet

SPECS = Path(__file__).parent.parent / "specs"
FORMATS = {"PyTorch": torch.contiguous_format, "PyTorch, channels last": torch.channels_last}
BATCH, ROUNDS = 128, 5
VGG_CHANNELS = (64, 64, 128, 128, 256, 256, 512, 512)  # Pooling follows each pair.


def fashion_net():
    def stage(inputs, outputs, pooled=True):
        conv = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
        return [conv, *[nn.MaxPool2d(2)] * pooled, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)]

    backbone = [*stage(1, 32), *stage(32, 64, pooled=False), *stage(64, 64), *stage(64, 128)]
    return nn.Sequential(*backbone, nn.Dropout(0.3), nn.Flatten(), nn.Linear(128 * 3 * 3, 10))


def torch_step(inputs, labels, memory_format):
    net = fashion_net().to(memory_format=memory_format)
    optimizer = torch.optim.AdamW(net.parameters(), 1e-3, weight_decay=0.05, fused=True)
    inputs, labels = torch.from_numpy(inputs), torch.from_numpy(labels)
    batches = itertools.cycle(torch.randperm(len(labels)).split(BATCH))

    def step():
        rows = next(batches)
        optimizer.zero_grad()
        logits = net(inputs[rows].to(memory_format=memory_format))
        functional.cross_entropy(logits, labels[rows], label_smoothing=0.1).backward()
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


def vgg(x, tensors):
    for at in range(len(VGG_CHANNELS)):
        x = functional.conv2d(x, tensors[f"conv{at}.weight"], tensors[f"conv{at}.bias"], padding=1)
        x = functional.max_pool2d(x.relu_(), 2) if at % 2 else x.relu_()
    return functional.linear(x.mean((2, 3)), tensors["fc.weight"], tensors["fc.bias"])


def vgg_spec():
    layers = []
    for at, channels in enumerate(VGG_CHANNELS):
        conv = {"type": "conv", "name": f"conv{at}", "channels": channels, "kernel": 3}
        layers += [conv | {"padding": 1}, "relu", *["max_pool"] * (at % 2)]
    layers += ["global_avg_pool", {"type": "linear", "name": "fc", "size": 1000}]
    return {"input": {"shape": [3, 112, 112]}, "layers": layers}


def resnet_spec(name):
    """The published net's layers, up to the logits, to start with random weights."""
    *layers, last, _ = pretrained_net(name).template.spec["layers"]
    return {"input": {"shape": [3, 224, 224]}, "layers": [*layers, last]}


def torch_inference(net, images, tensors, memory_format):
    def converted(values):
        tensor = torch.from_numpy(np.ascontiguousarray(values))
        return tensor.contiguous(memory_format=memory_format) if tensor.ndim == 4 else tensor

    weights = {name: converted(values) for name, values in tensors.items()}
    return torch.inference_mode()(partial(net, converted(images), weights))


def inference(spec, net, count, random):
    model = netcli.initialize(spec)
    images = random.standard_normal((count, *spec["input"]["shape"]), np.float32)
    tensors = model.members[0].tensors
    peers = {name: torch_inference(net, images, tensors, each) for name, each in FORMATS.items()}
    return {"netcli": partial(Inference(model.network, tensors), [images])} | peers


def rows():
    random = np.random.default_rng(0)
    tasks = {f"fashion_cnn, a training step of {BATCH}": training}
    nets = {
        "ResNet-18": (resnet_spec("resnet18"), resnet),
        "ResNet-50": (resnet_spec("resnet50"), resnet),
        "VGG-like": (vgg_spec(), vgg),
    }
    for (name, net), count in itertools.product(nets.items(), (1, 16)):
        tasks[f"{name}, {counted(count, 'image')}"] = partial(inference, *net, count)
    for task, contestants in tasks.items():
        times = interleaved(contestants(random), rounds=ROUNDS)
        yield [task, duration(times["netcli"]), *(against(times, peer) for peer in FORMATS)]


def main():
    print_table(["Task", "netcli", *FORMATS], rows())


if __name__ == "__main__":
    main()
