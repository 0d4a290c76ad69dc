"""The files of a published model, in a folder or on the Hugging Face Hub."""

import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any, TypeVar

from netcli import progress
from netcli.errors import NetcliError, extra, listed, printable, quoted
from netcli.notices import notify
from netcli.system.machine import format_bytes

T = TypeVar("T")

THROUGH_ONNX = "Export it to ONNX, as a graph with one input, and run: netcli import FILE.onnx"


@dataclass(frozen=True)
class Config:
    """A JSON object of settings. Reading it refuses, by name, the values that are unsupported."""

    values: Mapping[str, Any]
    place: str

    def get(self, key: str, default: T) -> T:
        """Read a value of the default's type. A null, like an absent key, gives the default."""
        if (value := self.values.get(key)) is None:
            return default
        if type(value) is type(default) or (type(value), type(default)) == (int, float):
            return type(default)(value)  # type: ignore[call-arg]
        message = f"{key} is {self._shown(key)}, but must be like {json.dumps(default)}."
        raise NetcliError(f"{message} Correct it.", self.place)

    def count(self, key: str, default: int) -> int:
        """Read a whole number from 1."""
        if (value := self.get(key, default)) < 1:
            raise NetcliError(f"{key} is {value}, but must be at least 1. Correct it.", self.place)
        return value

    def section(self, key: str) -> "Config":
        return Config(self.get(key, {}), self.place)

    def require(self, key: str, *supported: object) -> None:
        """Refuse a key that is set to any but the supported values."""
        if self.values.get(key) not in (None, *supported):
            raise self.refusal(key)

    def choose(self, key: str, choices: Mapping[str, T], default: str) -> T:
        """Look up what the key's value stands for."""
        if (value := self.get(key, default)) not in choices:
            raise self.refusal(key, f"It supports {listed(choices, 20)}. ")
        return choices[value]

    def architecture(self, choices: Mapping[str, T]) -> T:
        """Look up what the saved model's class stands for. The first choice is the default."""
        names = self.get("architectures", list(choices)) or list(choices)
        return Config({"architectures": names[0]}, self.place).choose("architectures", choices, "")

    def refusal(self, key: str, detail: str = "") -> NetcliError:
        """Make the error for a setting that would change the result, and is not implemented."""
        message = f"netcli does not support {printable(key)}: {self._shown(key)}. {detail}"
        return NetcliError(message + THROUGH_ONNX, self.place)

    def _shown(self, key: str) -> str:
        text = json.dumps(self.values.get(key))
        return text if len(text) <= 100 else f"{text[:100]}..."


@dataclass(kw_only=True, eq=False)
class Repository:
    """A folder of a model's files. `name` and `revision` are what a model records of it."""

    name: str
    revision: str | None = None
    folder: Path | None = None
    # What the user chose where the files allow several readings, such as a prompt.
    choices: Mapping[str, Any] = field(default_factory=dict)

    def __str__(self) -> str:
        return printable(str(self.folder or self.name))

    def has(self, file: str, *, surely: bool = False) -> bool:
        """Tell whether there is such a file, without downloading it.

        Offline, the cache is taken to be complete, unless the answer must be known `surely`.
        """
        assert self.folder
        return (self.folder / self._inside(file)).is_file()

    def paths(self, *files: str) -> list[Path]:
        """Locate files that must exist, downloading them if need be."""
        assert self.folder
        self._require(*files)
        return [self.folder / file for file in files]

    def text(self, file: str) -> str:
        try:
            return self.paths(file)[0].read_bytes().decode("utf-8-sig")
        except UnicodeDecodeError as error:
            raise self.damaged(file, error) from error

    def json(self, file: str, kind: type[T]) -> T:
        """Parse a JSON file, which must hold a `kind`: a dict or a list."""
        try:
            content = json.loads(self.text(file))
        except (ValueError, RecursionError) as error:
            raise self.damaged(file, error) from error
        if not isinstance(content, kind):
            raise self.damaged(file, f"it holds a {type(content).__name__}")
        return content

    def config(self, file: str = "config.json", *, optional: bool = False) -> Config:
        """Read a file of settings. An `optional` one that is absent has none."""
        is_absent = optional and not self.has(file)
        return Config({} if is_absent else self.json(file, dict), self.place(file))

    def place(self, file: str) -> str:
        return f"{self}/{printable(file)}"

    def damaged(self, file: str, cause: object) -> NetcliError:
        message = f"this file is damaged ({printable(str(cause))}). Get it again from its source."
        return NetcliError(message, self.place(file))

    def _require(self, *files: str) -> None:
        if missing := [file for file in files if not self.has(file)]:
            message = f"there is no {listed(missing)}. Give a model as save_pretrained writes it."
            raise NetcliError(message, str(self))

    def _inside(self, file: str) -> str:
        """Refuse a name, from one of the model's own files, that would lead out of its folder."""
        for path in (PurePosixPath(file), PureWindowsPath(file)):
            if path.anchor or ".." in path.parts or not file.isprintable():
                message = f"it names the file {quoted(file)}, which is outside its folder."
                raise NetcliError(f"{message} Correct that name.", str(self))
        return file


@dataclass(kw_only=True, eq=False)
class HubRepository(Repository):
    """One commit of a model on the Hub. Files that are in the cache need no connection."""

    _token: bool | None = None  # False once the Hub has refused the user's.
    _sizes: dict[str, int | None] = field(default_factory=dict)  # None for an absent file.

    def pin(self) -> None:
        """Resolve a branch or a tag to its commit, so that all files come from the same one."""
        if not (config := self._request("config.json")):
            raise NetcliError(
                "there is no such folder, and no such model or revision with a config.json on the "
                "Hugging Face Hub. Check its name.",
                str(self),
            )
        self.revision = Path(config).parent.name

    def has(self, file: str, *, surely: bool = False) -> bool:
        from huggingface_hub import constants

        if (cached := self._cached(self._inside(file))) is not None:
            return isinstance(cached, str)
        if constants.HF_HUB_OFFLINE and not surely:
            return False
        return self._size(file) is not None

    def paths(self, *files: str) -> list[Path]:
        self._require(*files)
        sizes = {file: self._size(file) or 1 for file in files if not self._cached(file)}
        self._announce(sizes)
        for file, size in sizes.items():
            self._request(file, tqdm_class=_progress_bar(f"Downloading {self}", size))
        return [Path(self._cached(file) or file) for file in files]

    def _announce(self, sizes: Mapping[str, int]) -> None:
        if any(file.endswith(".safetensors") for file in sizes):
            notify(f"downloading {self}, once: {format_bytes(sum(sizes.values()))}.")

    def _cached(self, file: str) -> Any:
        """Return a cached file's path, or the client's mark for an absent file, or None."""
        with extra("pretrained"):
            from huggingface_hub import try_to_load_from_cache

        return try_to_load_from_cache(self.name, file, revision=self.revision)

    def _size(self, file: str) -> int | None:
        """Ask the Hub for a file's size, which is None if there is no such file."""
        if file not in self._sizes:
            found = self._request(file, dry_run=True)
            self._sizes[file] = found and found.file_size
            if found is None:  # The client notes this itself, but not for every mirror.
                snapshot = Path(self._cached("config.json")).parent
                mark = snapshot.parents[1] / ".no_exist" / snapshot.name / file
                with suppress(OSError):
                    mark.parent.mkdir(parents=True, exist_ok=True)
                    mark.touch()
        return self._sizes[file]

    def _request(self, file: str, **options: Any) -> Any:
        """Call the client for one file, with the user's token. An absent file gives None."""
        with extra("pretrained"):
            from huggingface_hub import hf_hub_download

        try:
            return hf_hub_download(
                self.name, file, revision=self.revision, token=self._token, **options
            )
        except Exception as error:  # The client passes on the errors of whichever transport.
            responses = (getattr(cause, "response", None) for cause in (error, error.__cause__))
            status = next((each.status_code for each in responses if each is not None), None)
            if status == 404:
                return None
            if status not in (401, 403):
                cause = str(error.__cause__ or error).strip().partition("\n")[0].rstrip(".")
                raise NetcliError(
                    f"cannot download {quoted(file)} of {self.name}: {printable(cause)}. Check "
                    f"the connection and retry. Or run this elsewhere: {self._download_command()} "
                    f"and bring the folder here, for {self._use_of_folder()}."
                ) from error
            if self._token is False:
                raise NetcliError(
                    "there is no such folder, and the Hugging Face Hub refuses this model: it is "
                    "private, gated or does not exist. Check its name, accept any terms on its "
                    "page, and give a token that may read it, with `hf auth login` or HF_TOKEN.",
                    self.name,
                ) from error
        self._token = False  # It may be stale, and a public model needs none.
        return self._request(file, **options)

    def _download_command(self, *files: str) -> str:
        revision = ["--revision", self.revision] if self.revision else []
        return f"`{' '.join(['hf download', self.name, *files, *revision])} --local-dir FOLDER`"

    def _use_of_folder(self) -> str:
        return "`netcli import FOLDER` or `pretrained: FOLDER`"


@dataclass(kw_only=True, eq=False)
class PinnedRepository(HubRepository):
    """A catalogue entry. It holds its settings itself, and knows its other files' checksums."""

    short_name: str
    description: str
    licence: str
    configs: Mapping[str, Any]
    files: Mapping[str, Mapping[str, Any]]  # The `size` and the `sha256` of each.

    def __str__(self) -> str:
        return self.short_name

    def download_size(self) -> int:
        """Count the bytes of those of its files that are not in the cache."""
        return sum(self._size(file) for file in self.files if not self._cached(file))

    @property
    def size(self) -> int:
        """The total size of its files, in bytes."""
        return sum(file["size"] for file in self.files.values())

    def has(self, file: str, *, surely: bool = False) -> bool:
        return file in self.configs or file in self.files

    def text(self, file: str) -> str:
        return json.dumps(self.configs[file]) if file in self.configs else super().text(file)

    def paths(self, *files: str) -> list[Path]:
        """Fetch and verify all of its files at once. Given a `folder`, it needs no client."""
        folder, command = self.folder, self._download_command()
        if folder and folder.is_file():
            message = f"this is a file. Give the folder that holds {listed(self.files)}."
            raise NetcliError(message, str(folder))
        found = [folder / file for file in self.files] if folder else super().paths(*self.files)
        paths = dict(zip(self.files, found, strict=True))
        for file, path in ((file, paths[file]) for file in files):
            if not path.is_file():
                raise NetcliError(f"there is no such file. Put it there with: {command}", str(path))
            with path.open("rb") as stream:
                digest = hashlib.file_digest(stream, "sha256").hexdigest()
            if digest != self.files[file]["sha256"]:
                fix = f"Replace it with: {command}" if folder else "Delete it and retry."
                raise NetcliError(
                    f"this is not the {file} of {self}: its checksum is wrong, so it is damaged "
                    f"or belongs to another net. {fix}",
                    str(path if folder else path.resolve()),
                )
        return [paths[file] for file in files]

    def _size(self, file: str) -> int:
        return int(self.files[file]["size"])

    def _announce(self, sizes: Mapping[str, int]) -> None:
        if sizes:
            size = format_bytes(sum(sizes.values()))
            notify(f"downloading {self}, once: {size} from {self.name} ({self.licence}).")

    def _download_command(self, *files: str) -> str:
        return super()._download_command(*self.files)

    def _use_of_folder(self) -> str:
        return f"`pretrained: {{type: {self}, path: FOLDER}}` or `init {self} --weights FOLDER`"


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
