"""Load sound files as mono float32 samples at a given rate, with soundfile and soxr.

Both come with the `audio` extra, and are imported only when needed.
"""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from netcli.errors import NetcliError, extra, printable

Samples = NDArray[np.float32]

MAX_SECONDS = 2 * 3600
MAX_SAMPLES = 2**31  # Of all channels together, since decoding takes time for each.
MIN_RATE = 1000  # At a lower one, a few bytes could stand for hours.
# libsndfile cannot decode the last three. They count as sounds so that they are never skipped.
SOUND_SUFFIXES = (
    *(".wav", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".aif", ".aiff", ".au"),
    *(".m4a", ".aac", ".wma"),
)
_MAGIC = re.compile(
    rb"(?:RIFF|RF64)....WAVE|fLaC[\0\x80]|OggS\0|ID3[\x02-\x04]\0|\xff[\xe2\xe3\xf2\xf3\xfa\xfb]"
    rb"|FORM....AIF[FC]|\.snd\0|....ftypM4A ",
    re.DOTALL,
)
_BLOCK_SAMPLES = 2**18
_UNRECOGNIZED_FORMAT = 1  # libsndfile's SF_ERR_UNRECOGNISED_FORMAT.
_UNKNOWN_FRAMES = 2**63 - 1  # Its SF_COUNT_MAX.
# libsndfile reads what is left of a truncated WAV, AIFF or OGG, and says so only in its log.
_STATED_AND_FOUND_BYTES = re.compile(r"(?:data|SSND) : (\d+) \(should be (\d+)\)")
_CUT_OGG_PAGE = "Junk after the last page"
# After a length of 0, it takes the samples for further chunks, and gives no sound.
_UNFINISHED_WAV = re.compile(r"data : 0\n(?:\*\*\*|Have 0 marker)")
_STREAMED_BYTES = 0x7F000000  # A program that writes to a pipe states about 2 or 4 GB.


def is_sound_file(start: bytes) -> bool:
    """Tell whether a file that begins with these bytes is a sound."""
    return bool(_MAGIC.match(start))


def load_sound(file: Path | bytes, rate: int) -> Samples:
    """Load a sound as the mean of its channels, resampled a block at a time."""
    with _opened(file) as sound:
        import soxr

        resampler = soxr.ResampleStream(sound.samplerate, rate, 1)
        shares = np.full(sound.channels, 1 / sound.channels, np.float32)
        size, parts, frames, is_last = _BLOCK_SAMPLES // sound.channels, [], 0, False
        try:
            while not is_last:
                block = sound.read(size, "float32", always_2d=True)
                _check_length(sound, frames := frames + len(block))
                if not np.isfinite(block).all():
                    raise ValueError("some of its samples are NaN or infinite")
                mono, is_last = block @ shares, len(block) < size
                is_resampled = sound.samplerate != rate
                parts.append(resampler.resample_chunk(mono, is_last) if is_resampled else mono)
        finally:
            del resampler  # If a traceback keeps it until exit, soxr prints a report of leaks.
        is_short = frames + sound.samplerate / 10 < _stated_frames(sound)
        if is_short and (sound.format != "MP3" or _mp3_states_length(sound.name)):
            raise ValueError("it is truncated")
    return np.concatenate(parts)


def duration(file: Path | bytes) -> float:
    """Read a sound's length in seconds from its header."""
    with _opened(file) as sound:
        return float(_stated_frames(sound) / sound.samplerate)


@contextmanager
def _opened(file: Path | bytes) -> Iterator[Any]:
    """Open a sound, turning any failure inside the block into an error that names the file."""
    with extra("audio"):
        import soundfile
        import soxr  # noqa: F401

    name = printable(str(file)) if isinstance(file, Path) else None
    try:
        with (
            file.open("rb") if isinstance(file, Path) else io.BytesIO(file) as stream,
            soundfile.SoundFile(stream) as sound,
        ):
            # Or else soundfile seeks after each read, which garbles the next frames of an MP3.
            sound.seekable = lambda: False
            _check_header(sound)
            yield sound
    except NetcliError as error:
        raise error.within(name) from None
    except (soundfile.LibsndfileError, OSError, ValueError) as error:
        if getattr(error, "code", None) == _UNRECOGNIZED_FORMAT:
            message = "this is not a WAV, FLAC, OGG, MP3 or AIFF sound. Convert it to one."
            raise NetcliError(message, name) from None
        cause = getattr(error, "error_string", None) or getattr(error, "strerror", None) or error
        message = f"cannot read this sound: {printable(str(cause)).rstrip('.')}. Replace it."
        raise NetcliError(message, name) from error


def _check_header(sound: Any) -> None:
    """Refuse a sound that is truncated or past the limits, before any of it is decoded."""
    if _CUT_OGG_PAGE in sound.extra_info:
        raise ValueError("it is truncated, or has stray bytes at its end")
    if not sound.frames and _UNFINISHED_WAV.search(sound.extra_info):
        raise ValueError("its header gives a length of 0, as if the recording was interrupted")
    for stated, found in _STATED_AND_FOUND_BYTES.findall(sound.extra_info):
        if 1.01 * int(found) < int(stated) < _STREAMED_BYTES:  # Some writers are a few bytes out.
            raise ValueError(f"it is truncated, at {int(found):,} of {int(stated):,} bytes")
    if sound.samplerate < MIN_RATE:
        message = f"this sound has {sound.samplerate} samples a second, under the least, "
        raise NetcliError(f"{message}{MIN_RATE:,}. Give a slow signal as an array.")
    _check_length(sound, _stated_frames(sound))


def _stated_frames(sound: Any) -> int:
    """Return the length in the header, or 0 if it has none, as when it was written to a pipe."""
    return 0 if sound.frames == _UNKNOWN_FRAMES else int(sound.frames)


def _mp3_states_length(stream: IO[bytes]) -> bool:
    """Tell whether an MP3's first frame counts the others. If not, its length is an estimate."""
    stream.seek(0)
    start = stream.read(10)
    if start.startswith(b"ID3"):  # The size of this tag has 7 bits in each byte.
        stream.seek(sum(byte << 7 * i for i, byte in enumerate(start[:5:-1])), io.SEEK_CUR)
    return bool(re.search(rb"Xing|Info", stream.read(44)))


def _check_length(sound: Any, frames: int) -> None:
    if frames > MAX_SECONDS * sound.samplerate or frames * sound.channels > MAX_SAMPLES:
        raise NetcliError(
            f"this sound has more than {MAX_SECONDS // 3600} hours or {MAX_SAMPLES:,} samples. "
            "Cut it into parts."
        )
