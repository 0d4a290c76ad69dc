"""Sounds as people save them, through the audio encoder and the commands."""

import base64
import io
import json
import struct
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile
from numpy.testing import assert_allclose

import netcli
from netcli.errors import NetcliError
from tests.bodies import multipart, reply
from tests.export.running import exported, padded
from tests.shell import ROOT, write, write_table

FRAMES = {"input": {"encoder": "audio"}, "layers": []}
WHISTLES = ROOT / "sample_data/whistles"


def chord(rate, seconds=0.5):
    time = np.arange(round(rate * seconds)) / rate
    return sum(np.sin(2 * np.pi * hertz * time) for hertz in (300, 1000, 2500)) / 4


def saved(samples, rate=16_000, format="WAV", subtype=None):
    soundfile.write(file := io.BytesIO(), samples, rate, subtype, format=format)
    return file.getvalue()


def frames(*files):
    return list(netcli.predict(netcli.initialize(FRAMES), {"audio": list(files)})["output"])


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("sounds") / "sounds.safetensors"
    netcli.save(netcli.train(ROOT / "specs/sounds.yaml", WHISTLES, epochs=15), path)
    return path


@pytest.mark.parametrize(
    ("rate", "channels", "format", "subtype"),
    [(8000, 1, "WAV", "PCM_U8"), (44_100, 2, "FLAC", "PCM_24"), (96_000, 6, "WAVEX", "FLOAT"), (22_050, 2, "OGG", "VORBIS"), (48_000, 1, "OGG", "OPUS"), (44_100, 2, "MP3", None), (32_000, 1, "AIFF", None)],
)  # fmt: skip
def test_any_rate_channels_and_format_give_the_same_frames(rate, channels, format, subtype):
    samples = np.tile(chord(rate)[:, None], channels)
    clean, found = frames(saved(chord(16_000)), saved(samples, rate, format, subtype))
    assert found.shape == clean.shape == (50, 80)
    is_loud = clean[5:-5] > 1
    assert is_loud.any(axis=1).all()
    assert_allclose(found[5:-5][is_loud], clean[5:-5][is_loud], atol=0.05)


def test_a_tone_is_in_its_band_and_ten_times_the_amplitude_adds_a_half():
    tone = np.sin(2 * np.pi * 1000 * np.arange(8000) / 16_000)
    quiet, loud = frames(*(saved(gain * tone, subtype="FLOAT") for gain in (0.05, 0.5)))
    # 1 kHz is 15 of the 45.25 mels up to 8 kHz, whose 81 steps put it at the 27th centre.
    assert set(quiet[2:].argmax(axis=1)) == {26}
    assert_allclose(loud - quiet, 0.5, atol=1e-3)


@pytest.mark.parametrize("format", ["MP3", "OGG", "FLAC"])
def test_reading_in_blocks_leaves_no_seams(format, monkeypatch):
    file = saved(chord(44_100, 1), 44_100, format)
    (whole,) = frames(file)
    monkeypatch.setattr("netcli.data.sounds._BLOCK_SAMPLES", 5000)
    assert_allclose(frames(file)[0], whole, atol=1e-3)


def test_padding_is_silence_after_the_sound():
    spec = {**FRAMES, "input": {"encoder": {"type": "audio", "padding": 0.25}}}
    (found,) = netcli.predict(netcli.initialize(spec), saved(chord(16_000)))["output"]
    assert_allclose(found, *frames(saved(np.append(chord(16_000), np.zeros(4000)))))


def test_channels_are_averaged():
    left = np.column_stack([chord(16_000), np.zeros(8000)])
    assert_allclose(*frames(saved(left, subtype="FLOAT"), saved(left.mean(1), subtype="FLOAT")))


@pytest.mark.parametrize(("seconds", "count"), [(0, 1), (0.0001, 1), (0.01, 1), (20, 2000)])
def test_silence_of_any_length_is_at_the_floor(seconds, count):
    (found,) = frames(saved(np.zeros(round(44_100 * seconds)), 44_100))
    assert_allclose(found, np.full((count, 80), -1.5))


def test_a_wav_from_a_pipe_has_no_stated_length():
    wav = saved(chord(16_000))
    assert_allclose(*frames(wav, wav[:40] + b"\xff" * 4 + wav[44:]))


def test_a_flac_from_a_pipe_has_no_stated_length():
    flac = saved(chord(16_000), format="FLAC")
    assert_allclose(*frames(flac, flac[:22] + bytes(4) + flac[26:]))


def with_rate(rate):
    wav = saved(np.zeros(8000))
    return wav[:24] + struct.pack("<II", rate, 2 * rate) + wav[32:]


def with_no_length(samples):
    wav = saved(samples)
    return wav[:40] + bytes(4) + wav[44:]


ID3_TAG = b"ID3\3\0\0\0\0\2\1" + bytes(257)


def constant_mp3():
    file, options = io.BytesIO(), {"bitrate_mode": "CONSTANT", "compression_level": 0.5}
    soundfile.write(file, chord(44_100, 1), 44_100, format="MP3", **options)
    return file.getvalue()


def test_an_mp3_whose_length_is_only_estimated_is_read():
    mp3 = constant_mp3().replace(b"Info", bytes(4), 1)
    cover = b"APETAGEX" + struct.pack("<4I", 2000, 20_000, 0, 0xA000_0000) + bytes(20_008)
    whole, with_cover = frames(ID3_TAG + mp3, mp3 + cover)
    assert len(whole) == len(with_cover) >= 100


def three_hours():
    flac = saved(np.zeros(100), format="FLAC")
    return flac[:22] + struct.pack(">I", 3 * 3600 * 16_000) + flac[26:]


DAMAGED = {
    "empty.wav": (lambda: b"", "not a WAV"),
    "page.mp3": (lambda: b"<html>Not found</html>" * 20, "not a WAV"),
    "memo.m4a": (lambda: b"\0\0\0\x1cftypM4A " + bytes(200), "Convert it"),
    "cut.wav": (lambda: saved(chord(16_000))[:5000], "truncated, at 4,956 of 16,000 bytes"),
    "cut.flac": (lambda: saved(chord(16_000, 2), format="FLAC")[:-3000], "cannot read"),
    "cut.ogg": (lambda: saved(chord(16_000, 9), format="OGG")[:-300], "truncated"),
    "cut.mp3": (lambda: saved(chord(16_000, 4), format="MP3")[:2500], "truncated"),
    "cut-constant.mp3": (lambda: ID3_TAG + constant_mp3()[:9000], "truncated"),
    "unfinished.wav": (lambda: with_no_length(chord(16_000)), "a length of 0"),
    "unfinished-quiet.wav": (lambda: with_no_length(np.zeros(800)), "a length of 0"),
    "nan.wav": (lambda: saved(np.full(500, np.nan), subtype="FLOAT"), "NaN"),
    "slow.wav": (lambda: with_rate(2), "2 samples a second"),
    "long.flac": (three_hours, "more than 2 hours"),
}


def test_every_damaged_file_is_named_at_once(cli, model):
    Path("clips").mkdir()
    for name, (make, _) in DAMAGED.items():
        Path("clips", name).write_bytes(make())
    lines = cli.error(["run", model, "clips"]).splitlines()
    for name, (_, cause) in DAMAGED.items():
        assert any(name in line and cause in line for line in lines), name


def test_long_sounds_are_encoded_a_few_at_a_time(cli, model, monkeypatch):
    expected = cli(["run", model, WHISTLES]).stdout
    monkeypatch.setattr("netcli.model.columns._MAX_ENCODED_VALUES", 5000)
    encode, sizes = netcli.features.audio.Audio.encode, []

    def recording(*arguments):
        sizes.append((values := encode(*arguments)).steps.size)
        return values

    monkeypatch.setattr("netcli.features.audio.Audio.encode", recording)
    labels = [row["prediction"] for row in cli.rows(["run", model, WHISTLES])]
    assert labels == [line.split(",")[0] for line in expected.splitlines()[1:]]
    assert max(sizes) < 6000 < sum(sizes)


def test_a_missing_extra_is_named(cli, model, monkeypatch):
    monkeypatch.setitem(sys.modules, "soxr", None)
    for command in (["new", WHISTLES], ["run", model, WHISTLES]):
        assert cli.error(command).count(".[audio]") == 1


def test_samples_in_an_array_are_refused(model):
    with pytest.raises(NetcliError, match="save them as WAV"):
        netcli.predict(model, np.zeros((2, 800)))


def test_a_folder_is_drafted_trained_and_evaluated(cli):
    assert "whisper_tiny is often more accurate" in cli(["new", WHISTLES, "-o", "net.yaml"]).stderr
    cli(["train", "net.yaml", WHISTLES, "--epochs", 30])
    scores = cli.json(["eval", "net.safetensors", WHISTLES, "--json", "--report", "page.html"])
    assert scores["accuracy"] > 0.8
    assert "rising" in Path("page.html").read_text("utf-8")


def test_every_entry_point_gives_the_same_prediction(cli, model):
    wav = (path := WHISTLES / "rising/03.wav").read_bytes()
    expected = cli.json(["run", model, "--value", path])
    in_base64 = {"audio": base64.b64encode(wav).decode()}
    bodies = [(wav, "audio/wav"), (wav, ""), multipart(("any", wav, "a.wav")), (in_base64,)]
    assert [json.loads(reply(model, *body)) for body in bodies] == [expected] * 4
    for data in (wav, [wav], {"audio": [str(path)]}, path):
        found = netcli.predict(model, data)["probabilities"]["rising"]
        assert found[0] == pytest.approx(expected["probabilities"]["rising"], abs=1e-5)
    with pytest.raises(NetcliError):
        reply(model, {"audio": str(path)})


def test_a_copy_in_another_format_is_the_nearest(cli, model):
    soundfile.write("copy.flac", *soundfile.read(WHISTLES / "rising/03.wav"))
    (row,) = cli.rows(["similar", model, WHISTLES, "copy.flac", "--top", 1, "--keep", "audio"])
    assert row["match_audio"] == "rising/03.wav"


def test_a_declared_column_may_have_any_suffix(cli):
    for index, path in enumerate(sorted(WHISTLES.glob("*/0*"))):
        Path(f"{index}.bin").write_bytes(path.read_bytes())
    write_table("t.csv", take=[f"{index}.bin" for index in range(30)], y=[1, 2, 3] * 10)
    assert "type: audio" in cli("new t.csv --target y --type take=audio").stdout


def test_the_export_reads_the_frames(model, tmp_path):
    files = {"audio": list(map(str, sorted(WHISTLES.glob("*/00.wav"))))}
    encoder = netcli.initialize({**FRAMES, "input": {"encoder": {"type": "audio", "mels": 32, "rate": 8000}}})  # fmt: skip
    x, lengths = padded(list(netcli.predict(encoder, files)["output"]), 0, np.float32)
    found = exported(netcli.load(model), tmp_path)({"audio": x, "audio_lengths": lengths})
    expected = netcli.predict(model, files)["probabilities"]
    assert_allclose(found["probabilities"].T, list(expected.values()), atol=1e-5)


def test_a_rate_must_give_whole_hops(cli):
    write("net.yaml", {"input": {"encoder": {"type": "audio", "rate": 22_050}}, "layers": []})
    assert "multiple of 100" in cli.error("init net.yaml")
