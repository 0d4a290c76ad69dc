"""Loading a pretrained network's tensors and tokenizer, from a folder, the cache or the Hub."""

import hashlib
import re
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import safetensors

from netcli import progress
from netcli.arrays import Array
from netcli.engine.parameters import Tensors
from netcli.errors import NetcliError, extra, listed, printable
from netcli.features import Encoder
from netcli.features.tokenizer import Tokenizer
from netcli.notices import notify
from netcli.pretrained.catalogue import PublishedNet, TensorRule
from netcli.spec.sections import PUBLISHED_WEIGHTS
from netcli.system.machine import format_bytes


def load_published(
    net: PublishedNet, folder: Path | None, encoder: Encoder, names: Iterable[str]
) -> tuple[Encoder, Tensors]:
    """Return `encoder` with its tokenizer if it takes one, and the tensors found among `names`."""
    if isinstance(encoder, Tokenizer):
        encoder.require_library()  # Before the download, and not after.
    paths = fetch(net, folder)
    if isinstance(encoder, Tokenizer):
        encoder = encoder.defined_in(paths["tokenizer.json"])
    with safetensors.safe_open(paths[PUBLISHED_WEIGHTS], "numpy") as file:
        published = set(file.keys())
        rules = {name: _rule_for(name, net) for name in names}
        tensors = {
            name: _tensor(rule, file)
            for name, rule in rules.items()
            if published.issuperset(rule.sources)
        }
    return encoder, tensors


def _rule_for(name: str, net: PublishedNet) -> TensorRule:
    """Find the rule that makes this tensor, with the groups of its pattern filled in."""
    for rule in net.rules:
        if match := re.fullmatch(rule.pattern, name):
            return rule._replace(sources=list(map(match.expand, rule.sources)))
    return TensorRule(name, [name])


def _tensor(rule: TensorRule, file: Any) -> Array:
    """Make one tensor from those of an open safetensors file."""
    parts = [file.get_tensor(source) for source in rule.sources]
    values: Array = np.asarray(np.concatenate(parts) if parts[1:] else parts[0], np.float32)
    return values + file.get_tensor(rule.plus_first_row)[0] if rule.plus_first_row else values


def fetch(net: PublishedNet, folder: Path | None) -> dict[str, Path]:
    """Locate and verify each file. Given a `folder`, or once they are cached, it works offline."""
    if folder and folder.is_file():
        message = f"this is a file. Give the folder that holds {listed(net.files)}."
        raise NetcliError(message, str(folder))
    paths = {name: folder / name for name in net.files} if folder else _from_hub(net)
    for name, path in paths.items():
        if not path.is_file():
            message = f"there is no such file. Put it there with: {_download_command(net)}"
            raise NetcliError(message, str(path))
        with path.open("rb") as stream:
            digest = hashlib.file_digest(stream, "sha256").hexdigest()
        if digest != net.files[name].sha256:
            fix = f"Replace it with: {_download_command(net)}" if folder else "Delete it and retry."
            raise NetcliError(
                f"this is not the {name} of {net.name}: its checksum is wrong, so it is damaged "
                f"or belongs to another net. {fix}",
                str(path if folder else path.resolve()),
            )
    return paths


def _from_hub(net: PublishedNet) -> dict[str, Path]:
    """Find the files in the Hugging Face cache, and download those that are missing."""
    with extra("pretrained"):
        from huggingface_hub import try_to_load_from_cache

    cached = {
        name: Path(path)
        for name in net.files
        if isinstance(path := try_to_load_from_cache(net.source, name, revision=net.revision), str)
    }
    if missing := [name for name in net.files if name not in cached]:
        size = format_bytes(sum(net.files[name].size for name in missing))
        notify(f"downloading {net.name}, once: {size} from {net.source} ({net.licence}).")
    return cached | {name: _download(net, name) for name in missing}


def _download(net: PublishedNet, name: str) -> Path:
    """Download one file into the Hugging Face cache."""
    from huggingface_hub import hf_hub_download

    bar = _progress_bar(f"Downloading {net.name}", net.files[name].size)
    download = partial(hf_hub_download, net.source, name, revision=net.revision, tqdm_class=bar)
    try:
        try:
            return Path(download())  # With any token of the user's, which a mirror may require.
        except Exception as error:
            if not _is_unauthorized(error):
                raise
            return Path(download(token=False))  # The token may be stale, and none is needed.
    except Exception as error:  # The client passes on the errors of whichever transport it uses.
        cause = str(error.__cause__ or error).strip().partition("\n")[0].rstrip(".")
        raise NetcliError(
            f"cannot download {listed([name])} of {net.source}: {printable(cause)}. Check the "
            f"connection and retry. Or run this elsewhere: {_download_command(net)} and bring the "
            f"folder here, for `pretrained: {{type: {net.name}, path: FOLDER}}` or "
            f"`init {net.name} --weights FOLDER`."
        ) from error


def _is_unauthorized(error: Exception) -> bool:
    responses = (getattr(cause, "response", None) for cause in (error, error.__cause__))
    return any(
        response is not None and response.status_code in (401, 403) for response in responses
    )


def _progress_bar(task: str, size: int) -> Any:
    """Make a tqdm class that draws nothing, and reports to the progress observer instead."""
    from huggingface_hub.utils.tqdm import tqdm

    observer = progress.observer()  # The client may call from a thread of its own.

    class Bar(tqdm):
        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(*arguments, **options | {"disable": True})  # type: ignore[no-untyped-call]

        def update(self, n: float | None = 1) -> None:
            self.n += n or 0
            observer.reading(task, min(self.n / size, 1))

    return Bar


def _download_command(net: PublishedNet) -> str:
    files = " ".join(net.files)
    return f"`hf download {net.source} {files} --revision {net.revision} --local-dir FOLDER`"
