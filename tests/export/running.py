"""Running an exported file as its user would: with nothing but the file and the data."""

import json
import re
import unicodedata
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from numpy.testing import assert_allclose, assert_array_equal

import netcli

TOLERANCE = {"rtol": 1e-4, "atol": 1e-5}


class Exported:
    def __init__(self, path):
        onnx.checker.check_model(path, full_check=True)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        self.session = onnxruntime.InferenceSession(path, options)
        description = json.loads(self.session.get_modelmeta().custom_metadata_map["netcli"])
        self.inputs = {port["name"]: port for port in description["inputs"]}
        self.outputs = {port["name"]: port for port in description["outputs"]}

    def __call__(self, feed):
        results = self.session.run(list(self.outputs), feed)
        return dict(zip(self.outputs, results, strict=True))

    def feed(self, columns):
        """From columns of a table, as text."""
        feed = {}
        for name, port in self.inputs.items():
            if "vocabulary" in port:
                indices = [tokenized(text, port) for text in columns[name]]
                feed[name], feed[f"{name}_lengths"] = padded(indices, -7, "int64")
            elif port["type"] == "string":
                feed[name] = np.array(columns[name], object)
            elif port["type"] == "float64":
                cells = ["nan" if cell in ("", "NA") else cell for cell in columns[name]]
                feed[name] = np.array(cells, float)
        return feed


def exported(model, folder="."):
    path = Path(folder, "model.onnx")
    netcli.export_onnx(model, path)
    return Exported(path)


def padded(sequences, fill, dtype, spare=0):
    lengths = np.array([len(each) for each in sequences], np.int64)
    shape = (len(lengths), lengths.max() + spare, *np.shape(sequences[0])[1:])
    values = np.full(shape, fill, dtype)
    for row, sequence in zip(values, sequences, strict=True):
        row[: len(sequence)] = sequence
    return values, lengths


def tokenized(text, port):
    """By the recipe that the command prints."""
    text = unicodedata.normalize("NFKC", text).replace("\u2019", "'")
    units = re.findall(port["pattern"], text.lower() if port["lowercase"] else text)
    glue = "" if port["unit"] == "character" else " "
    runs = range(1, port["ngrams"] + 1)
    tokens = [glue.join(units[at : at + n]) for n in runs for at in range(len(units) - n + 1)]
    for word in (f"<{unit}>" for unit in units):
        for n in port["subwords"]:
            tokens += [f"#{word[at : at + n]}" for at in range(len(word) - n + 1)]
    known = port["vocabulary"]
    return [known.index(token) if token in known else len(known) for token in tokens]


def assert_answers_match(found, rows, model, **tolerance):
    """`rows` are what `netcli run --format jsonl` printed."""
    assert {key for key in found if not key.endswith("_lengths")} == set(rows[0])
    for key in rows[0]:
        cells = [row[key] for row in rows]
        expected = [list(cell.values()) if isinstance(cell, dict) else cell for cell in cells]
        if f"{key}_lengths" in found:
            if isinstance(cells[0], dict):  # Each label's steps, where ONNX has each step's labels.
                expected = list(map(np.transpose, expected))
            is_text = found[key].dtype == object
            expected, lengths = padded(expected, *(("", object) if is_text else (0, float)))
            assert_array_equal(found[f"{key}_lengths"], lengths)
        assert found[key].shape == np.shape(expected)
        if found[key].dtype == np.float64:
            mean, std = model.heads[0].decoder.scaling(
                found[key].shape[-1] if found[key].ndim > 1 else 1
            )
            assert_allclose((found[key] - mean) / std, (expected - mean) / std, **TOLERANCE)
        elif found[key].dtype == np.float32:
            assert_allclose(found[key], expected, **TOLERANCE | tolerance)
        else:
            assert_array_equal(found[key], expected)


def run_rows(cli, arguments):
    return list(map(json.loads, cli(f"run {arguments} --format jsonl").stdout.splitlines()))
