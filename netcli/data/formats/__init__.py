"""The table of data formats, and the detection of a file's format.

A new format is one module here, with a function that opens it, and one entry in `FORMATS`.
"""

import importlib
import re
from pathlib import Path
from typing import NamedTuple

from netcli.data.media import medium_of
from netcli.data.source import Expected, ReadOptions, Source
from netcli.data.streams import Stream, has_line, reading_file
from netcli.errors import NetcliError

_BOM = rb"(?:\xef\xbb\xbf)?"


class FileFormat(NamedTuple):
    """A file format, with how to recognise it and the function that reads it."""

    reader: str  # "module:function", imported on first use, which `open_format` calls.
    suffixes: tuple[str, ...] = ()  # These select it where no magic number matches.
    magic: bytes | None = None  # A pattern for the first bytes.
    is_cacheable: bool = False  # Whether parsing is slow, and each batch holds every column.


FORMATS = {
    "text": FileFormat(
        "text.table:TextTable", (".csv", ".tsv", ".tab", ".data"), is_cacheable=True
    ),
    "jsonl": FileFormat(
        "formats.json:open_json", (".jsonl", ".ndjson", ".json"), is_cacheable=True
    ),
    "arff": FileFormat(
        "formats.arff:open_arff",
        (".arff",),
        rb"%b\s*(?:%%[^\n]*+\s*)*+(?i:@relation)\s" % _BOM,
        is_cacheable=True,
    ),
    "conll": FileFormat(
        "formats.conll:open_conll",
        (".conll", ".conllu"),
        rb"%b-DOCSTART-\s" % _BOM,
        is_cacheable=True,
    ),
    "workbook": FileFormat("formats.workbook:Sheet", (), rb"\xd0\xcf\x11\xe0", is_cacheable=True),
    "parquet": FileFormat("formats.parquet:ParquetTable", (".parquet", ".pq"), rb"PAR1\x15"),
    "npy": FileFormat("formats.npy:open_npy", (".npy",), rb"\x93NUMPY"),
    "npz": FileFormat("formats.npy:open_npz", (".npz",)),
    "idx": FileFormat(
        "formats.idx:open_idx",
        magic=rb"\0\0[\x08\x09\x0b-\x0e](?:\x01.{4}|\x02.{8}|\x03.{12}|\x04.{16})",
    ),
}
_BY_SUFFIX = {suffix: name for name, format in FORMATS.items() for suffix in format.suffixes}
# These always mean data. JSON may be a spec, and a file named as a workbook may hold text.
DATA_SUFFIXES = frozenset({*_BY_SUFFIX, ".xlsx", ".xlsm", ".xlsb", ".xls", ".ods", ".zip"}) - {
    ".json"
}

# An object's first key, a line that is one list, or a list of objects.
_JSON_START = _BOM + rb'\s*(?:(?:\[\s*)?\{\s*"|\[\s*(?:[-\d\[\]{"]|null).*(?:(?<=\])\s*\n|$))'

_MEDIA = {
    "image": "an image, not a table. Give a folder of images, or a table of their paths",
    "audio": "a sound, not a table. Give a folder of sounds, or a table of their paths",
}
_ARCHIVE = "packed in a way that netcli does not read. Unpack it, and give the file or the folder"
_PICKLE = (
    "a Python pickle, and loading one can run code. "
    "Save the data from Python with numpy.save or to_parquet"
)
_ONNX = "an ONNX model, not data. Give a table, an array or images"
_MODEL = "a model, not data. Give a table, an array or images"
TORCH_FILE = "a PyTorch file, and loading one can run code. Save its tensor with numpy.save"
_DATABASE = "a database. Export the table as CSV"
_STATISTICS = "a file of SAS, SPSS, Stata or R. Export the table from there as CSV"
_UNSUPPORTED_MAGIC = {
    rb"\0\0\0.ftyp|RIFF....AVI ": "a video. Save its frames as NPY, or its sound as WAV",
    rb"\x28\xb5\x2f\xfd|\x04\x22\x4d\x18|7z\xbc\xaf|Rar!\x1a|\x1f\x9d": _ARCHIVE,
    rb".{257}ustar(?:\0|  \0)": _ARCHIVE,
    rb"%PDF-": "a PDF document. Export the table as CSV",
    rb"ARROW1\0|FEA1\0|\xff{4}..\0\0": "an Arrow or Feather file. Save the table as Parquet",
    rb"ORC[\0-\x1f]|Obj\x01": "an ORC or Avro file. Save the table as Parquet",
    rb"\x89HDF|CDF[\x01\x02\x05]": "an HDF5 or NetCDF file. Save the data as NPY or Parquet",
    rb"MATLAB \d\.\d MAT": "a MATLAB file. Export the data with writetable or writematrix",
    rb"SQLite format 3\0|.{8}DUCK.\0": _DATABASE,
    rb".{4}Standard (?:Jet|ACE) DB": _DATABASE,
    rb"\$FL[23]@|<stata_dta>|RD[XA][23]\n|X\n\0\0\0[\2\3]|\0{12}\xc2\xea\x81\x60": _STATISTICS,
    # Stata before version 13: the version, byte order and file type. SAS's transport format.
    rb"[\x66-\x73][\0-\2]\x01\0|HEADER RECORD\*{7}LIB": _STATISTICS,
    rb"GGUF.\0|.{4}(?:TFL3|ORTM)": _MODEL,
    rb"\x80[\x02-\x05]": _PICKLE,
    rb"\x08[\x03-\x1f][\x12\x1a\x22\x28\x2a\x32\x3a\x42]": _ONNX,
    rb'....\0{4}\{"': "a safetensors model, not data. The model comes first, and then the data",
    rb"%b\s*<(?i:\?xml|!doctype|html|table)\b" % _BOM: (
        "HTML or XML. If it holds a table, open it in a spreadsheet and save it as XLSX or CSV"
    ),
}
_LIBSVM = (
    "in libsvm's sparse format. Convert it in Python: "
    "x, y = sklearn.datasets.load_svmlight_file(path); "
    'numpy.savez("data.npz", x=x.toarray(), y=y)'
)
# These identify binary files that have no known magic number.
_UNSUPPORTED_SUFFIXES = {
    suffix: what
    for what, suffixes in {
        _ONNX: ".onnx",
        _PICKLE: ".pkl .pickle .joblib",
        TORCH_FILE: ".pt .pth .ckpt",
        _MODEL: ".pb .keras .tflite .gguf .mlmodel .cbm .ubj",
        _STATISTICS: ".dta .sav .zsav .por .sas7bdat .xpt .rds .rda .rdata .fst",
        _DATABASE: ".dbf .mdb .accdb .db",
    }.items()
    for suffix in suffixes.split()
}
_CONTROL_CHARACTER = rb"[\0-\x08\x0e-\x19]"
_UTF16_MARKS = (b"\xff\xfe", b"\xfe\xff")


def detect_format(stream: Stream) -> str:
    """Name a stream's format by its first bytes or else its suffix, and refuse unsupported ones."""
    start, suffix = stream.peek(1 << 14, has_line), format_suffix(stream.name)
    for name, format in FORMATS.items():
        if format.magic and re.match(format.magic, start, re.DOTALL):
            return name
    if unsupported := _unsupported(start, suffix):
        raise NetcliError(f"this is {unsupported}.", stream.name)
    if suffix:
        return _BY_SUFFIX.get(suffix, "text")
    return "jsonl" if re.match(_JSON_START, start) else "text"


def open_format(name: str, stream: Stream, options: ReadOptions, expected: Expected) -> Source:
    """Open a stream with the reader of the named format."""
    module, function = FORMATS[name].reader.split(":")
    reader = getattr(importlib.import_module(f"netcli.data.{module}"), function)
    source: Source = reader(stream, options, expected)
    source.folder = stream.folder
    source.namesake = stream.folder / Path(stream.name).name.partition(".")[0]
    if source.options is Source.options:  # A text table has set those that it was sniffed with.
        source.options = options
    return source


def format_suffix(name: str) -> str:
    """Return the suffix that names a file's format, such as `.csv` for `Sales.CSV.gz`."""
    return Path(uncompressed_name(name)).suffix.lower()


def uncompressed_name(name: str) -> str:
    """Remove any suffix of a compression format from a file's name."""
    return re.sub(r"(?i)\.(?:gz|bz2|xz)$", "", name)


def refuse_foreign_model(path: Path) -> None:
    """Raise a helpful error if a binary file was given in place of a spec or a netcli model."""
    with reading_file(str(path)), path.open("rb") as file:
        start = file.read(1024)
    if not _is_binary(start):
        return
    what = _unsupported(start, format_suffix(path.name))
    if what == _ONNX:
        message = "this is an ONNX graph. Make a model of it first, with: netcli import FILE.onnx"
        raise NetcliError(message, str(path))
    if what in (_PICKLE, TORCH_FILE, _MODEL):
        kind = what.partition(",")[0].replace("a model", "another library's model")
        raise NetcliError(
            f"this is {kind}, which netcli does not load. Describe its layers in a spec, save "
            "its weights as safetensors or NPZ, and use: netcli init SPEC --weights FILE",
            str(path),
        )
    kind = re.split(r"\. |, (?:not|and) ", what)[0] if what else "a binary file"
    raise NetcliError(f"this is {kind}, but the spec or the model comes first.", str(path))


def _is_binary(start: bytes) -> bool:
    return bool(re.search(_CONTROL_CHARACTER, start)) and not start.startswith(_UTF16_MARKS)


def _unsupported(start: bytes, suffix: str) -> str | None:
    """Describe a known format that netcli does not read, with advice, or return None."""
    if medium := medium_of(start):
        return _MEDIA[medium]
    if _is_libsvm(start):
        return _LIBSVM
    found = (
        what for magic, what in _UNSUPPORTED_MAGIC.items() if re.match(magic, start, re.DOTALL)
    )
    named = _UNSUPPORTED_SUFFIXES.get(suffix)
    # A pickle of protocol 0 is ASCII.
    return next(found, named if named == _PICKLE or _is_binary(start) else None)


def _is_libsvm(start: bytes) -> bool:
    """Detect rows like `1 3:0.5 7:1`, but not a number and a time of day, like `1 10:30`."""
    pair = rb"\d+:-?[\d.]++(?:[eE][-+]?\d+)?"
    match = re.match(rb"(?:#.*\n)*+(?:[-+]?[\d.,]++\s+(?:qid:\d+ )?(?:%b\s++)++)+" % pair, start)
    pairs = re.findall(pair, match[0]) if match else []
    return not all(re.fullmatch(rb"\d\d?:[0-5]\d(?:\.\d+)?", pair) for pair in pairs)
