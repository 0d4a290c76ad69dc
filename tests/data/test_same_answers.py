"""A row's answer depends on the row and the model alone, whichever way it comes in."""

import base64
import csv
import datetime
import io
import json
import random
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from PIL import Image
from pyarrow import parquet

import netcli
from tests.bodies import form, multipart, reply
from tests.data.reading import notices, workbook


class Cell(NamedTuple):
    """A value, and how a person wrote it."""

    value: object
    text: str


def number_cells(mark):
    """Most are the likes of 1.234, which do not show their mark. The first does."""

    def cell(draw, is_first):
        whole = draw.randint(1, 999)
        value, spec = draw.choice(
            [(whole / 7, ".3f"), (whole * 37, ",d"), (whole, "d"), (-whole / 7, ".2f")]
        )
        text = format(*((whole / 7, ".1f") if is_first else (value, spec)))
        return Cell(
            float(text.replace(",", "")), text.translate({44: 46, 46: 44}) if mark == "," else text
        )

    return cell


def date_cells(format):
    def cell(draw, is_first):
        day = datetime.date(2024, draw.randint(1, 12), 25 if is_first else draw.randint(1, 15))
        return Cell(day, day.strftime(format))

    return cell


def choice_cells(*cells):
    return lambda draw, is_first: draw.choice(
        [c if isinstance(c, Cell) else Cell(c, c) for c in cells]
    )


def boolean_cells(yes, no):
    return choice_cells(Cell(True, yes), Cell(False, no))


def text_cell(draw, is_first):
    words = ["good", "bad,", '"so-so"', "café", "1,5", "a;b", "NA", "x|y"]
    text = draw.choice([" ", " ", "\n"]).join(draw.choices(words, k=draw.randint(1, 4)))
    return Cell(text, text)


MARKED = [
    ("number", number_cells(".")),
    ("number", number_cells(",")),
    ("number", number_cells(",")),
    ("class", choice_cells(Cell(1, "1"), Cell(2, "2.0"), Cell(2.5, "2.5"))),
]
OTHERS = [
    ("date", date_cells("%Y-%m-%d")),
    ("date", date_cells("%d/%m/%Y")),
    ("date", date_cells("%m/%d/%Y")),
    ("class", choice_cells("NA", "None", "01", "1", "a, b", "é", '5" disk')),
    ("class", boolean_cells("True", "False")),
    ("class", boolean_cells("1", "0")),
    ("tokens", text_cell),
]
UNUSED = {
    "sizes": ["8,10", "7,5"],
    "price": ["0.5", "1.25"],
    "when": ["13/01/2024", "01/13/2024"],
    "note": ["total", ""],
}


def draw_rows(draw, kinds, count, *, settled):
    """The first column has no blanks, since a row of nothing else is no example."""
    return [
        {
            f"c{at}": Cell(None, "")
            if at and row and draw.random() < 0.15
            else cell(draw, settled and not row)
            for at, (_, cell) in enumerate(kinds)
        }
        for row in range(count)
    ]


def values(rows):
    return [{name: cell.value for name, cell in row.items()} for row in rows]


def written(rows):
    return [{name: cell.text or None for name, cell in row.items()} for row in rows]


def delimited(records, delimiter):
    table = csv.DictWriter(text := io.StringIO(), list(records[0]), delimiter=delimiter)
    table.writeheader()
    table.writerows(records)
    return text.getvalue().encode()


def json_lines(records):
    filled = [
        {name: cell for name, cell in record.items() if cell is not None} for record in records
    ]
    return "".join(json.dumps(record, default=str) + "\n" for record in filled).encode()


def as_parquet(records):
    parquet.write_table(pa.Table.from_pylist(records), file := io.BytesIO())
    return file.getvalue()


def as_workbook(records):
    return workbook([list(records[0]), *(list(record.values()) for record in records)])


FORMATS = {
    "comma.csv": lambda rows: delimited(written(rows), ","),
    "semicolon.csv": lambda rows: delimited(written(rows), ";"),
    "tab.tsv": lambda rows: delimited(written(rows), "\t"),
    "text.jsonl": lambda rows: json_lines(written(rows)),
    "typed.jsonl": lambda rows: json_lines(values(rows)),
    "text.parquet": lambda rows: as_parquet(written(rows)),
    "typed.parquet": lambda rows: as_parquet(values(rows)),
    "text.xlsx": lambda rows: as_workbook(written(rows)),
    "typed.xlsx": lambda rows: as_workbook(values(rows)),
}


def format_of(name):
    return Path(name).name.lstrip("0123456789")


def saved(name, rows):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_bytes(FORMATS[format_of(name)](rows))
    return name


def beside_unused(draw, rows):
    names = draw.sample([*rows[0], *UNUSED], len(rows[0]) + len(UNUSED))
    return [{n: row.get(n) or Cell(*[draw.choice(UNUSED[n])] * 2) for n in names} for row in rows]


def trained(draw, kinds, name):
    """Its weights stay near their random start, so that every input sways the answer."""
    rows = draw_rows(draw, kinds, 30, settled=True)
    rows = [row | {"y": Cell(at % 7, str(at % 7))} for at, row in enumerate(rows)]
    inputs = [{"columns": f"c{at}", "encoder": encoder} for at, (encoder, _) in enumerate(kinds)]
    for input in inputs:
        if input["encoder"] == "tokens":
            input["layers"] = [{"type": "embedding", "size": 2}, "mean"]
    spec = {"input": inputs, "layers": ["linear"], "output": {"target": "y", "decoder": "number"}}
    return netcli.train(spec, saved(name, rows), epochs=1, validation=0, output="m.safetensors")


def check_one_model(cli, seed, outcomes, *, knows_spelling):
    """A model that saw only typed values cannot know what 1.234 means. It goes by the dialect and
    by the other number columns, so it must be consistent within a format, for a table of one mark.
    """
    draw = random.Random(seed)
    choices = MARKED + OTHERS if knows_spelling else [draw.choice(MARKED[:2])] * 2 + OTHERS
    kinds = draw.choices(choices, k=draw.randint(2, 5))
    texts = [name for name in FORMATS if "typed" not in name]
    model = trained(draw, kinds, draw.choice(texts) if knows_spelling else "typed.parquet")
    rows, earlier = draw_rows(draw, kinds, 5, settled=False), {}
    formats = list(FORMATS) if knows_spelling else texts
    typed = netcli.predict(model, values(rows))["prediction"]

    def piped(name):
        result = cli("run m.safetensors -", input=Path(name).read_bytes(), status=(0, 1))
        if result.exit_code:
            raise netcli.NetcliError(result.stderr)
        return [float(line) for line in result.stdout.split()[1:]]

    def check(way, data, chosen=range(5)):
        try:
            answers = piped(data) if way == "piped" else netcli.predict(model, data)["prediction"]
        except netcli.NetcliError as error:
            outcomes[f"{seed}, {way}: {error}"] += 1
            return
        outcomes["answered"] += 1
        for row, answer in zip(chosen, answers, strict=True):
            right = (
                typed[row] if knows_spelling else earlier.setdefault((format_of(data), row), answer)
            )
            assert answer == pytest.approx(right, 1e-4, 1e-4), (seed, way, data, row)

    for name in formats:
        check("in its file", saved(name, rows))
        check("beside unused columns", saved(name, beside_unused(draw, rows)))
    for name in draw.sample(formats, 2):
        check("piped", name)
    for at, row in enumerate(rows):
        check("alone", saved(f"{seed}/{at}{draw.choice(formats)}", [row]), [at])
    if knows_spelling:
        check("in parts", str(seed))


@pytest.mark.parametrize(("knows_spelling", "share_refused"), [(True, 0.03), (False, 0.5)])
@pytest.mark.parametrize(
    "seeds", [range(4), pytest.param(range(4, 70), marks=pytest.mark.reference)], ids=len
)
def test_every_way_of_giving_a_row_gets_one_answer(cli, seeds, knows_spelling, share_refused):
    outcomes = Counter()
    with notices():
        for seed in seeds:
            check_one_model(cli, seed, outcomes, knows_spelling=knows_spelling)
    assert outcomes["answered"] >= (1 - share_refused) * outcomes.total(), list(outcomes)


def json_layouts(records):
    frame = pd.DataFrame(records, [f"row {at}" for at in range(len(records))], dtype=object)
    orients = ["records", "columns", "index", "split", "table", "values"]
    layouts = {each: frame.to_json(orient=each, date_format="iso") for each in orients}
    lists = json.dumps(frame.to_dict("list"), default=str)
    return layouts | {"lists": lists, "indented": frame.to_json(indent=2, date_format="iso")}


def predictions_in(text):
    if not text.startswith(("[", "{")):
        return [float(line) for line in text.split()[1:]]
    rows = json.loads(text) if text.startswith("[") else map(json.loads, text.splitlines())
    return [row["prediction"] for row in rows]


def other_ways(cli, model, rows):
    """The name of each way in that is not one of the FORMATS, and its predictions."""
    for kind, records in (("typed", values(rows)), ("written", written(rows))):
        frame = pd.DataFrame(records)
        # pandas' NaN may stand for the label NA, so missing text is given as None.
        for name in frame.select_dtypes(exclude=["number", "bool"]):
            frame[name] = pd.Series([record[name] for record in records], dtype=object)
        tables = {
            "pandas": frame,
            "reordered": frame.iloc[:, ::-1],
            "polars": pl.DataFrame(records),
        }
        tables["arrow"] = pa.Table.from_pylist(records)
        for orient in ("list", "dict", "index", "split", "tight"):
            tables[f"to_dict {orient}"] = pd.DataFrame(records, dtype=object).to_dict(orient)
        for name, table in tables.items():
            yield f"{kind} {name}", netcli.predict(model, table)["prediction"]
        for name, text in json_layouts(records).items():
            Path("layout.json").write_text(text, "utf-8")
            yield f"{kind} {name} file", netcli.predict(model, "layout.json")["prediction"]
            yield f"{kind} {name} request", predictions_in(reply(model, text))
            printed = cli(["run", "m.safetensors", "--value", text]).stdout
            yield f"{kind} {name} value", predictions_in(printed)
    media_types = {"comma.csv": "text/csv", "tab.tsv": "text/tab-separated-values"}
    for name, media_type in (media_types | {"typed.jsonl": "application/jsonl"}).items():
        body = FORMATS[name](rows)
        yield f"{name} request", predictions_in(reply(model, body, media_type))
        yield f"{name} upload", predictions_in(reply(model, *multipart(("file", body, name))))
    fields = [[(name, cell.text) for name, cell in row.items()] for row in rows]
    for name, encoded in (("form", form), ("multipart", lambda pairs: multipart(*pairs))):
        yield name, [predictions_in(reply(model, *encoded(pairs)))[0] for pairs in fields]


@pytest.mark.parametrize(
    "seeds", [range(4), pytest.param(range(4, 40), marks=pytest.mark.reference)], ids=len
)
def test_requests_values_and_frames_get_the_answer_of_the_file(cli, seeds):
    for seed in seeds:
        draw = random.Random(seed)
        kinds = draw.choices(MARKED + OTHERS, k=draw.randint(2, 5))
        with notices():
            model = trained(draw, kinds, "comma.csv")
            rows = draw_rows(draw, kinds, 5, settled=False)
            right = netcli.predict(model, saved("comma.csv", rows))["prediction"]
            for way, answers in other_ways(cli, model, rows):
                assert list(answers) == pytest.approx(right, 1e-4, 1e-4), (seed, way)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(
    ("name", "mode"),
    [("a.jpg", "RGB"), ("a.jpg", "CMYK"), ("a.png", "RGBA"), ("a.png", "P"), ("a.tif", "L"), ("a.webp", "RGB")],
)  # fmt: skip
def test_every_way_of_giving_an_image_gets_one_answer(cli, name, mode, orientation):
    noise = np.random.default_rng(orientation).integers(256, size=(3, 5, 4), dtype=np.uint8)
    (exif := Image.Exif())[0x0112] = orientation
    Image.fromarray(noise).resize((90, 60)).convert(mode).save(name, exif=exif)
    input = {"columns": "photo", "encoder": {"type": "image", "size": [4, 6]}}
    model = netcli.initialize({"input": input, "layers": ["flatten"]})
    content = Path(name).read_bytes()
    url = f"data:image/x;base64,{base64.b64encode(content).decode()}"
    with notices(), Image.open(name) as image:
        right = netcli.predict(model, name)["output"].ravel()
        for cell in (name, content, url, image):
            tables = [[cell], {"photo": [cell]}, [{"photo": cell}], pd.DataFrame([{"photo": cell}])]
            for table in tables if cell in (name, url) else [cell, *tables]:
                np.testing.assert_array_equal(netcli.predict(model, table)["output"].ravel(), right)
        for request in (
            (content, "image/x"),
            (content, "application/x-www-form-urlencoded"),
            ({"photo": [url]}, "application/json"),
            form({"photo": url}),
            multipart(("photo", content, name)),
            multipart(("file", content, name), ("submit", "Send")),
        ):
            replied = np.float32(json.loads(reply(model, *request))).ravel()
            np.testing.assert_array_equal(replied, right)
        # A JPEG's file is decoded at a smaller scale, which one already in memory cannot be.
        loaded = netcli.predict(model, Image.open(io.BytesIO(content)).copy())["output"].ravel()
        np.testing.assert_allclose(loaded, right, atol=0.02 * name.endswith(".jpg"))


def test_a_training_file_teaches_its_marks_and_no_other_column_overrules_them(cli):
    Path("d.csv").write_text('a,b,y\n"12,5",0.5,1\n22.977,"1,234",2\n7,3,3\n')
    inputs = {"columns": ["a", "b"], "encoder": "number"}
    model = netcli.train(
        {"input": inputs, "layers": ["linear"], "output": {"target": "y", "decoder": "number"}},
        "d.csv",
        epochs=1,
    )
    assert model.signature.decimal_marks == {"a": ",", "b": "."}
    Path("q.csv").write_text("a;b\n1,5;1,234\n")
    with pytest.raises(netcli.NetcliError, match='"b" holds "1,234"'):
        netcli.predict(model, "q.csv")
