"""The ResNets in PyTorch, written apart from the specs, to compare with."""

from pathlib import Path


def pretrained_weights(name="resnet18"):
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(f"timm/{name}.a1_in1k", "model.safetensors"))


def resnet(x, tensors):
    """The logits. The tensors tell how many blocks there are, and whether they are bottlenecks."""
    from torch.nn import functional

    def unit(x, conv, norm, stride=1):
        weight = tensors[f"{conv}.weight"]
        x = functional.conv2d(x, weight, stride=stride, padding=weight.shape[-1] // 2)
        keys = ("running_mean", "running_var", "weight", "bias")
        return functional.batch_norm(x, *(tensors[f"{norm}.{key}"] for key in keys))

    x = functional.max_pool2d(unit(x, "conv1", "bn1", 2).relu_(), 3, 2, 1)
    depth = 3 if "layer1.0.conv3.weight" in tensors else 2
    for name in sorted({key[:8] for key in tensors if key.startswith("layer")}):
        y, stride = x, 2 if name in ("layer2.0", "layer3.0", "layer4.0") else 1
        for at in range(1, depth + 1):
            y = unit(y, f"{name}.conv{at}", f"{name}.bn{at}", stride if at == depth - 1 else 1)
            y = y.relu_() if at < depth else y
        if f"{name}.downsample.0.weight" in tensors:
            x = unit(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
        x = y.add_(x).relu_()
    return functional.linear(x.mean((2, 3)), tensors["fc.weight"], tensors["fc.bias"])
