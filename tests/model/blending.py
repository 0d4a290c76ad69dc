"""Making a blend by hand, from models that were trained apart."""

from dataclasses import replace

import netcli


def save_blend(models, weights):
    """Save their members as blend.safetensors, all sharing the first model's backbone."""
    backbone = {name: x for name, x in models[0].tensors.items() if ".backbone." in name}
    members = [
        member._replace(tensors=member.tensors | backbone, weight=weight)
        for model, weight in zip(models, weights, strict=True)
        for member in model.members
    ]
    netcli.save(replace(models[0], members=members), "blend.safetensors")
