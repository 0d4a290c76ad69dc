"""`netcli new` then `train` on spoken digits, scored on speakers that training never heard.

    NETCLI_DATA=FOLDER python -m benchmarks.audio

It needs the `audio` and `pretrained` extras, and takes about half a minute of CPU time. The
recipes were chosen by leaving out each training speaker in turn.
"""

import os
import tempfile
from pathlib import Path

import numpy as np
import soundfile
import soxr

import netcli
from benchmarks.timing import cpu_seconds, duration, print_table


def save_as_stereo_flac(folder, copy):
    for path in folder.glob("*/*.wav"):
        samples = soxr.resample(*soundfile.read(path), 44_100).clip(-1, 1)
        (copy / path.parent.name).mkdir(exist_ok=True)
        target = copy / path.parent.name / f"{path.stem}.flac"
        soundfile.write(target, np.column_stack([samples, samples]), 44_100)


def main():
    folder, rows = Path(os.environ["NETCLI_DATA"], "audio"), []
    with tempfile.TemporaryDirectory() as copy:
        save_as_stereo_flac(folder / "test", Path(copy))
        for name, pretrained in {"whisper_tiny": None, "convolutions": "none"}.items():
            before = cpu_seconds()
            spec = netcli.draft(folder / "train", pretrained=pretrained)
            model = netcli.train(spec, folder / "train")
            seconds = cpu_seconds() - before
            scores = (netcli.evaluate(model, test)["accuracy"] for test in (folder / "test", copy))
            rows.append([name, *(f"{score:.1%}" for score in scores), duration(seconds)])
    print_table(["Net", "8 kHz WAV", "44.1 kHz stereo FLAC", "CPU time to train"], rows)


if __name__ == "__main__":
    main()
