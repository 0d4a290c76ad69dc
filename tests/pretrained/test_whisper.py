"""Whisper's encoder, and its features against transformers'."""

import io
from pathlib import Path

import numpy as np
import pytest
import soundfile
from numpy.testing import assert_allclose

import netcli
from netcli.errors import NetcliError
from tests.export.running import exported, padded
from tests.pretrained.folders import random_tensors, save_folder, with_biases

CONFIG = {"model_type": "whisper", "architectures": ["WhisperForConditionalGeneration"], "d_model": 8, "encoder_attention_heads": 2, "encoder_layers": 1, "encoder_ffn_dim": 16, "max_source_positions": 10}  # fmt: skip


def sound(samples):
    """A chirp in noise that fades by 100 dB, so that the floor is reached."""
    time = np.arange(samples) / 16_000
    noise = np.random.default_rng(samples).normal(0, 0.05, samples)
    wave = (noise + np.sin(2 * np.pi * 900 * time**2) / 2) * np.logspace(0, -5, samples)
    return wave.astype(np.float32)


def wav(samples):
    soundfile.write(file := io.BytesIO(), samples, 16_000, "FLOAT", format="WAV")
    return file.getvalue()


def frames(clips, mels=80):
    spec = {"input": {"encoder": {"type": "audio", "mels": mels}}, "layers": []}
    return list(netcli.predict(netcli.initialize(spec), list(map(wav, clips)))["output"])


def tiny_folder(path, config=CONFIG, **others):
    layers = {f"self_attn.{name}_proj": (8, 8) for name in ("q", "v", "out")}
    layers |= {"self_attn_layer_norm": (8,), "final_layer_norm": (8,), "fc1": (16, 8), "fc2": (8, 16)}  # fmt: skip
    layers = {f"layers.0.{name}": shape for name, shape in layers.items()}
    shapes = with_biases(layers | {"conv1": (8, 80, 3), "conv2": (8, 8, 3), "layer_norm": (8,)})
    shapes |= {"embed_positions.weight": (10, 8), "layers.0.self_attn.k_proj.weight": (8, 8)}
    shapes = {f"model.encoder.{name}": shape for name, shape in shapes.items()}
    tensors = random_tensors(shapes | {"model.decoder.layer_norm.weight": (8,)})
    configs = {"config.json": config} | {f"{name}.json": each for name, each in others.items()}
    return save_folder(path, configs, {name: each / 4 for name, each in tensors.items()})


def test_an_import_says_that_it_does_not_transcribe(cli):
    assert "does not transcribe" in cli(["import", tiny_folder("tiny")]).stderr
    cli("run tiny.safetensors sample_data/whistles -o vectors.npy")
    assert np.load("vectors.npy").shape == (60, 8)


@pytest.mark.parametrize(
    ("files", "key"),
    [
        ({"config": CONFIG | {"architectures": ["WhisperForAudioClassification"]}}, "architectures"),
        ({"preprocessor_config": {"hop_length": 320}}, "hop_length"),
    ],
)  # fmt: skip
def test_settings_that_would_change_the_result_are_refused(cli, files, key):
    assert key in cli.error(["import", tiny_folder("tiny", **files)])


def test_long_clips_give_the_same_alone_together_and_exported(tmp_path, monkeypatch):
    model = netcli.import_model(tiny_folder(tmp_path / "tiny"))
    clips = [sound(samples) for samples in (0, 3200, 3360, 20_000)]
    together = netcli.predict(model, list(map(wav, clips)))["output"]
    monkeypatch.setattr("netcli.layers.windows._STEPS_AT_ONCE", 30)
    alone = [netcli.predict(model, wav(clip))["output"][0] for clip in clips]
    assert_allclose(alone, together, atol=1e-5)
    x, lengths = padded(frames(clips), np.nan, np.float32, 3)
    found = exported(model, tmp_path)({"input": x, "input_lengths": lengths})
    assert_allclose(found["output"], together, atol=1e-5)
    assert netcli.predict(model, wav(clips[3]), layer="windows")["output"][0].shape == (63, 8)
    with pytest.raises(NetcliError, match="several windows"):
        netcli.predict(model, wav(clips[3]), layer="windows.conv1")


@pytest.mark.parametrize("flag", ["", "--fine-tune"])
def test_it_is_drafted_as_a_backbone(cli, flag):
    cli(f"new sample_data/whistles --pretrained {tiny_folder('tiny')} -o net.yaml {flag}")
    cli("train net.yaml sample_data/whistles --epochs 1 --set ensemble=1")
    cli("import tiny")
    before, after = (netcli.load(f"{name}.safetensors").tensors for name in ("tiny", "net"))
    name = "windows.conv1.weight"
    assert np.array_equal(before[name], after[f"input.0.tiny.{name}"]) == (not flag)


@pytest.mark.reference
@pytest.mark.parametrize("mels", [80, 128])
def test_the_features_are_whispers(mels):
    from transformers import WhisperFeatureExtractor

    clips = [sound(samples) for samples in (1, 160, 1234, 16_000, 100_001)]
    clips += [clip[::-1] for clip in clips]
    for clip, found in zip(clips, frames(clips, mels), strict=True):
        expected = WhisperFeatureExtractor(mels)(clip, sampling_rate=16_000).input_features[0].T
        assert_allclose(found, expected[: max(len(clip) // 160, 1)], atol=1e-3, rtol=0)


@pytest.mark.reference
@pytest.mark.parametrize("source", ["whisper_tiny", "openai/whisper-base"])
def test_the_net_is_whispers_encoder(source):
    import torch
    from transformers import WhisperModel

    encoder = WhisperModel.from_pretrained(source.replace("whisper_", "openai/whisper-")).encoder
    positions = encoder.embed_positions.weight.detach()

    def states(window):
        """Its own forward pass, which takes as many frames as it has positions for."""
        encoder.config.max_source_positions = steps = len(window) // 2
        encoder.embed_positions = torch.nn.Embedding.from_pretrained(positions[:steps])
        with torch.no_grad():
            return encoder(torch.tensor(window.T[None])).last_hidden_state[0].numpy()

    clips = [sound(16_000), sound(33 * 16_000)][: 2 if source == "whisper_tiny" else 1]
    found = netcli.predict(netcli.import_model(source), list(map(wav, clips)))["output"]
    for vector, each in zip(found, frames(clips), strict=True):
        windows = [states(each[start : start + 3000]) for start in range(0, len(each), 3000)]
        assert_allclose(vector, np.concatenate(windows).mean(axis=0), atol=1e-3, rtol=0)


@pytest.mark.reference
def test_the_draft_knows_the_digits_of_new_speakers(public_data, tmp_path):
    folder = Path(public_data, "audio")
    model = netcli.train(netcli.draft(folder / "train"), folder / "train")
    assert netcli.evaluate(model, folder / "test")["accuracy"] >= 0.9
