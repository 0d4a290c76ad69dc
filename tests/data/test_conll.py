"""CoNLL files, as corpora ship them."""

import gzip
from itertools import pairwise
from pathlib import Path

import pytest

from netcli.data.opening import open_source
from netcli.data.streams import closing_files
from netcli.errors import NetcliError

PLAIN = 'Zoë\tB-PER\n#\tO\n1\tO\n\n#\tO\n"\tO\n#oslo\tB-LOC\n'
TOKENS = [["Zoë", "#", "1"], ["#", '"', "#oslo"]]
TAGS = [["B-PER", "O", "O"], ["O", "O", "B-LOC"]]


@closing_files()
def read(content, name="data.conll"):
    data = content.encode()
    Path(name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
    source = open_source(Path(name))
    table = {name: [] for name in source.names}
    for batch in source.batches(range(source.width)):
        for column, rows in enumerate(table.values()):
            (codes, names), offsets, _ = batch.lists(column, None)
            bounds = pairwise(offsets)
            rows += [[names[code] for code in codes[a:b]] for a, b in bounds]
    return table


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (PLAIN, "data.conll"),
        (PLAIN, "data.conll.gz"),
        (PLAIN.rstrip(), "data.conll"),
        ("\ufeff" + PLAIN.replace("\n", "\r\n"), "data.conll"),
        (PLAIN.replace("\t", "  "), "data.conll"),
        ("\n\n" + PLAIN.replace("\n\n", "\n\t\n\n") + "\n\n", "data.conll"),
        ("-DOCSTART- -X- -X- O\n\n" + PLAIN.replace("\t", " NN I-NP "), "train.txt"),
        ("# id 7f\tdomain=en\n" + PLAIN.replace("\t", " _ _ "), "data.conll"),
        ("# a note on this\n\n" + PLAIN.replace("\n\n", "\n\n# text = x\n"), "data.conll"),
    ],
)
def test_every_dialect_gives_the_same_sentences(cli, content, name):
    assert read(content, name) == {"tokens": TOKENS, "tags": TAGS}


def test_words_need_no_tags(cli):
    assert read("a\nb\n\nc") == {"tokens": [["a", "b"], ["c"]]}


def test_conll_u_gives_parts_of_speech(cli):
    rows = [("1-2", "du", "_"), ("1", "de", "ADP"), ("2", "le", "DET"), ("3", "10 000", "NUM")]
    lines = "".join(f"{n}\t{word}\t_\t{tag}" + "\t_" * 6 + "\n" for n, word, tag in rows)
    assert read(f"# sent_id = 1\n{lines}", "data.conllu") == {
        "tokens": [["de", "le", "10 000"]],
        "tags": [["ADP", "DET", "NUM"]],
    }


@pytest.mark.parametrize(
    ("content", "message"),
    [("a O\nb O\n\nc\n", r"4: this line has 1 column, but"), ("\n\n", "no data")],
)
def test_a_broken_file_is_named(cli, content, message):
    with pytest.raises(NetcliError, match=message):
        read(content)
