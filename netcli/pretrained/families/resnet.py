"""ResNet (He, Zhang, Ren and Sun, 2015), with the tensor names of timm and torchvision."""

from pathlib import Path
from typing import Any

from netcli.pretrained.repository import Repository
from netcli.pretrained.template import Template, family, task_head

# The number of blocks in each stage, and whether they are bottlenecks.
_DEPTHS = {"resnet18": ([2, 2, 2, 2], False), "resnet50": ([3, 4, 6, 3], True)}


@family("timm")
def timm_resnet(repository: Repository) -> Template:
    config = repository.config()
    depths, is_bottleneck = config.choose("architecture", _DEPTHS, "")
    pixels = config.section("pretrained_cfg")
    encoder = {
        "type": "image",
        "size": pixels.get("input_size", [3, 224, 224])[1:],
        "fit": "crop",
        "crop_share": pixels.get("crop_pct", 0.875),
        "resampling": pixels.get("interpolation", "bicubic"),
        "mean": pixels.get("mean", [0.485, 0.456, 0.406]),
        "std": pixels.get("std", [0.229, 0.224, 0.225]),
    }
    layers: list[Any] = [
        *_unit(1, 64, 7, 2),
        "relu",
        {"type": "max_pool", "kernel": 3, "stride": 2, "padding": 1},
    ]
    for stage, depth in enumerate(depths):
        for index in range(depth):
            layers += [_block(stage, index, is_bottleneck), "relu"]
    lines = Path(__file__).with_name("imagenet.txt").read_text("utf-8").splitlines()
    head, output = task_head(config, "fc", [line for line in lines if not line.startswith("#")])
    layers += [{"type": "global_avg_pool", "name": "features"}, *head]
    return Template(
        {"input": {"encoder": encoder}, "layers": layers, "output": output},
        unused=[r".*\.num_batches_tracked"],
        lr_multiplier=0.02,
        # The statistics of a few small batches would undo what it learned.
        always_frozen=["running_mean", "running_var"],
    )


def _unit(number: int, channels: int, kernel: int, stride: int = 1) -> list[Any]:
    sizes = {"channels": channels, "kernel": kernel, "stride": stride, "padding": kernel // 2}
    return [
        {"type": "conv", "name": f"conv{number}", **sizes, "bias": False},
        {"type": "batch_norm", "name": f"bn{number}"},
    ]


def _block(stage: int, index: int, is_bottleneck: bool) -> dict[str, Any]:
    width, stride = 64 * 2**stage, 2 if stage and not index else 1
    if is_bottleneck:
        layers = [*_unit(1, width, 1), "relu", *_unit(2, width, 3, stride), "relu"]
        layers += _unit(3, 4 * width, 1)
    else:
        layers = [*_unit(1, width, 3, stride), "relu", *_unit(2, width, 3)]
    block = {"type": "residual", "name": f"layer{stage + 1}.{index}", "layers": layers}
    if index or not (stage or is_bottleneck):
        return block
    shortcut = [{"type": "conv", "kernel": 1, "stride": stride, "bias": False}, "batch_norm"]
    return block | {"shortcut": {"type": "chain", "name": "downsample", "layers": shortcut}}
