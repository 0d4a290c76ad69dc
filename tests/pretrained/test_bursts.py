"""Images are compared by a frozen backbone's embeddings, which training then reuses."""

import numpy as np
import pytest

import netcli
from netcli.training import backbone


@pytest.mark.usefixtures("downloads")
@pytest.mark.parametrize("job", [netcli.train, netcli.tune])
def test_mirrored_images_share_a_fold_and_the_backbone_runs_once(monkeypatch, job):
    random, runs, run = np.random.default_rng(0), [], backbone._run
    monkeypatch.setattr(backbone, "_run", lambda *given: runs.append(given) or run(*given))
    # Shading that a mirror reverses, over a colour that the made-up backbone's pooling keeps.
    shading = np.linspace(-1, 1, 16)[:, None]
    images = random.uniform(10, 245, (80, 1, 1, 3)) + shading + np.zeros((16, 1, 1))
    x, y = np.vstack([images, images[:, :, ::-1]]), np.tile(random.integers(2, size=80), 2)
    spec = {"input": {"pretrained": "images"}, "layers": ["linear", "softmax"]}
    options = {"trials": 2} if job is netcli.tune else {}
    assert job(spec, x, y, epochs=1, **options).training["split"]["copies"] >= 75
    assert len(runs) == 1
