import copy
import json
from contextlib import suppress

from hypothesis import given
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from netcli.errors import NetcliError
from netcli.layers import Layer
from netcli.options import plain
from netcli.spec.reading import spec_from_data
from netcli.spec.schema import TEXT, spec_schema
from netcli.spec.validation import violations
from netcli.spec.writing import to_yaml
from tests.properties import seeded
from tests.spec.example import EXAMPLE, read

SEEDED = seeded(120)
STOCK = Draft202012Validator(spec_schema())
# The schema lets numbers stand for text, as labels are written. `bias: -1` is still no path.
STRICT = Draft202012Validator(
    json.loads(json.dumps(spec_schema()).replace(json.dumps(TEXT), '"string"'))
)
WORDS = st.sampled_from(["type", "size", "layers", "linear", "chain", "class", "varying", ""])
VALUES = st.recursive(
    WORDS | st.sampled_from([None, True, -1, 0, 3, 0.5, 2.0, 1e300]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=2),
    max_leaves=3,
)


def slots(data):
    """Every (container, key) in the data."""
    for key in data if isinstance(data, dict) else range(len(data)):
        yield data, key
        if isinstance(data[key], dict | list):
            yield from slots(data[key])


def test_the_schema_is_valid_and_accepts_full_and_short_forms():
    Draft202012Validator.check_schema(json.loads(json.dumps(spec_schema())))
    STOCK.validate(EXAMPLE)
    STOCK.validate(plain(spec_from_data(EXAMPLE)))
    STOCK.validate({"layers": [], "output": {"decoder": {"type": "class", "labels": [0, 1]}}})


def test_everything_is_described():
    definitions = spec_schema()["$defs"]
    assert {f"layer.{name}" for name in Layer.members} <= definitions.keys()
    for record in [spec_schema(), *definitions.values()]:
        if "properties" in record:
            options = [value for key, value in record["properties"].items() if key != "type"]
            assert all(each["description"] for each in [record, *options]), record["title"]
    assert definitions["layer.softmax"]["properties"]["axis"]["default"] == -1


@SEEDED
@given(st.integers(0, len(list(slots(EXAMPLE))) - 1), VALUES)
def test_changed_data_gets_the_stock_verdict_and_a_spec_or_an_error(slot, value):
    data = copy.deepcopy(EXAMPLE)
    container, key = list(slots(data))[slot]
    container[key] = value
    is_valid = next(violations(data, spec_schema()), None) is None
    assert is_valid == (STOCK if is_valid else STRICT).is_valid(data)
    with suppress(NetcliError):
        STOCK.validate(plain(spec_from_data(data)))


@SEEDED
@given(st.booleans(), st.data())
def test_changed_text_gives_a_spec_or_an_error_with_its_place(is_json, draws):
    name, text = ("a.json", json.dumps(EXAMPLE)) if is_json else ("a.yaml", to_yaml(EXAMPLE))
    start = draws.draw(st.integers(0, len(text)))
    end = start + draws.draw(st.integers(0, 8))
    insert = draws.draw(st.text("[]{}:,-?&*!|>%#'\"\\ \t\r\n\x85\x1b0e.é", max_size=3))
    try:
        spec = read(text[:start] + insert + text[end:], name)
    except NetcliError as error:
        assert str(error).startswith(f"{name}:")
        assert all(line.isprintable() for line in str(error).split("\n"))
    else:
        STOCK.validate(plain(spec))
