"""The split that `new` drafts: by subject, by time, or at random."""

import numpy as np
import pytest

from tests.shell import write_table

SUBJECTS, VISITS = 40, 8
ROWS = SUBJECTS * VISITS
WHO, VISIT = np.divmod(np.arange(ROWS), VISITS)
CODES = np.array([f"K{number:03}" for number in WHO])
WORDS = np.array(["".join("bdklmnr"[at] + "a" for at in divmod(number, 7)) for number in WHO])
FORWARDS, BACKWARDS = slice(None), slice(None, None, -1)
SHUFFLED = np.random.default_rng(1).permutation(ROWS)


def dates(days):
    return (np.datetime64("2021-03-01") + np.asarray(days)).astype(str)


def each_subject(values):
    return np.asarray(values)[WHO]


@pytest.fixture
def panel(random):
    """Writes a table whose target has a level for each subject."""

    def write(order=FORWARDS, **columns):
        x, z = random.normal(size=(2, ROWS)).round(3)
        y = x + each_subject(random.normal(size=SUBJECTS)) + random.normal(scale=0.3, size=ROWS)
        columns = {"x": x, "z": z, "y": y.round(3)} | columns
        return write_table("data.csv", **{name: cells[order] for name, cells in columns.items()})

    return write


@pytest.fixture
def split(new):
    def drafted(data, *options):
        training = new(data, "--target", "y", *options, epochs=0).spec["training"]
        keys = ("group", "time", "row_weights", "refit", "split")
        return {key: training[key] for key in keys if key in training}

    return drafted


def test_a_subject_is_held_out_and_is_no_input(new, panel, cli):
    draft = new(panel(patient=WHO, ward_bed=CODES), "--target", "y")
    assert draft.spec["training"]["group"] == "patient"
    assert "refit" not in draft.spec["training"]
    assert [draft.kind(name) for name in ("patient", "ward_bed", "x")] == [None, None, "number"]
    for text in (draft.notes, draft.comments):
        assert '"patient" seems to name 40 subjects' in text
        assert "--split random --type patient=class" in text
    assert len(cli.rows(["run", "net.safetensors", write_table("new.csv", x=[1], z=[2])])) == 1


@pytest.mark.parametrize("name", ["subject#", "CustomerID", "userid", "machine_no", "id"])
@pytest.mark.parametrize(
    "ids", [WHO * 977 + 10_000, CODES, WORDS], ids=["sparse", "codes", "words"]
)
def test_subjects_are_found_by_name_in_any_order(split, panel, name, ids):
    assert split(panel(SHUFFLED, **{name: ids})) == {"group": name}


@pytest.mark.parametrize(("ids", "order"), [(WHO, SHUFFLED), (CODES, SHUFFLED), (WORDS, FORWARDS)])
def test_subjects_are_found_under_any_name(split, panel, random, ids, order):
    height = each_subject(random.normal(170, 9, SUBJECTS).round(1))
    assert split(panel(order, Proband=ids, height=height)) == {"group": "Proband"}


def test_a_subjects_fixed_numbers_get_no_embedding(new, panel, random):
    data = panel(patient=WHO, height=each_subject(random.normal(170, 9, SUBJECTS)))
    draft = new(data, "--target", "y")
    assert ["layers" in draft.inputs_with(name)[0] for name in ("height", "x")] == [False, True]


def test_an_ignored_subject_is_found_beside_an_unreadable_column(split, panel):
    data = panel(patient=CODES, mixed=np.where(VISIT, "12%", "12"))
    assert split(data, "--ignore", "patient", "--ignore", "mixed") == {"group": "patient"}


def test_the_patient_is_chosen_over_the_visit(split, panel):
    assert split(panel(visit_id=np.arange(ROWS) // 2, patient=WHO)) == {"group": "patient"}


def test_subjects_are_found_where_a_sample_seldom_meets_one_twice(split, panel, monkeypatch):
    monkeypatch.setattr("netcli.drafting.scanning._MAX_ROWS", 40)
    assert split(panel(patient=CODES)) == {"group": "patient"}


@pytest.mark.parametrize("name", ["region", "product_type", "zip", "hour", "customer_age"])
def test_a_category_is_no_subject_and_nor_is_its_attribute(split, panel, random, name):
    price, share = (each_subject(random.choice(9000, SUBJECTS, replace=False)) for _ in range(2))
    assert split(panel(**{name: WHO}, price=price, share=share / 9000)) == {}


def test_labels_and_quantities_that_matter_are_no_subjects(split, panel, random):
    sector = each_subject(random.choice(list("abcd"), SUBJECTS))
    assert split(panel(SHUFFLED, occupation=WORDS, sector=sector)) == {}
    curve = np.sin(WHO / 6) + random.normal(scale=0.1, size=ROWS)
    assert split(panel(dose=WHO, cost=WHO**2, y=curve)) == {}


def test_a_table_of_ids_alone_keeps_them(split, random):
    film, stars = random.choice(CODES, ROWS), random.normal(size=ROWS)
    assert split(write_table("data.csv", user=CODES, film_id=film, y=stars)) == {}


def test_time_order_holds_out_the_newest_rows_and_refits(new, panel):
    draft = new(panel(BACKWARDS, day=dates(np.arange(ROWS))), "--target", "y")
    assert (draft.spec["training"]["time"], draft.spec["training"]["refit"]) == ("day", True)
    for text in (draft.notes, draft.comments):
        assert 'in time order by "day"' in text
        assert "--split random" in text
        assert "--validation" not in text


@pytest.mark.parametrize("order", [FORWARDS, BACKWARDS], ids=["forwards", "backwards"])
@pytest.mark.parametrize(
    "columns",
    [
        {"when": dates(np.arange(ROWS) // 3)},
        {"when": dates(np.arange(ROWS) % 80)},
        {"when": dates(91 * VISIT), "country": WORDS},
        {"year": 2010 + VISIT, "country": WORDS},
        {"year": 2010 + VISIT, "firm_id": WHO},
        {"week_no": VISIT, "item": CODES},
        {"year": 90 + np.arange(ROWS) // 48, "month": np.arange(ROWS) // 4 % 12},
        {"period": np.arange(ROWS) // 2},
        {"Time (s)": np.arange(ROWS) / 4},
        {"created": 1_700_000_000 + 3600 * np.arange(ROWS)},
        {"logged_at": 1_700_000_000_000 + 600_007 * np.arange(ROWS)},
    ],
    ids=" ".join,
)
def test_kinds_of_time_order(split, panel, columns, order):
    assert split(panel(order, **columns)) == {"time": next(iter(columns)), "refit": True}


def test_subjects_with_dates_are_held_out_by_time_and_stay_an_input(new, panel, random):
    data = panel(SHUFFLED, patient=WHO, seen=dates(random.integers(900, size=ROWS)))
    draft = new(data, "--target", "y")
    assert draft.spec["training"]["time"] == "seen"
    assert "group" not in draft.spec["training"]
    assert draft.kind("patient") == "class"
    assert "--group patient" in draft.notes


def test_a_subjects_own_clock_and_fixed_dates_are_no_time_order(split, panel):
    assert split(panel(id=WHO, week=VISIT, joined=dates(WHO))) == {"group": "id"}


@pytest.mark.parametrize(
    "columns",
    [
        {"when": dates(SHUFFLED)},
        {"date_of_birth": dates(np.arange(ROWS))},
        {"YearBuilt": 1950 + WHO},
        {"delivery_time": WHO},
        {"lap_time_s": np.arange(ROWS) / 4},
        {"invoice": 1_700_000_000 + np.arange(ROWS)},
        {"month": np.arange(ROWS) % 12, "shop": np.repeat(["a", "b"], ROWS // 2)},
        {"day": np.arange(ROWS) % 30, "month": np.arange(ROWS) // 30 % 9},
        {"when": dates(np.arange(ROWS)), "y": np.repeat(list("abcd"), ROWS // 4)},
        {"hired": dates(np.cumsum(SHUFFLED % 9)), "y": -np.sqrt(np.arange(ROWS))},
    ],
    ids=" ".join,
)
def test_what_is_no_time_order(split, panel, columns):
    assert split(panel(**columns)) == {}


def test_a_series_is_found_in_any_order(new, panel, random):
    data = panel(SHUFFLED, day=dates(np.arange(ROWS)), y=random.normal(size=ROWS).cumsum())
    draft = new(data, "--target", "y", epochs=0)
    assert draft.spec["training"]["time"] == "day"
    assert 'rows that are close in "day" have similar targets' in draft.notes


def test_a_growing_total_is_a_series(split, panel, random):
    assert split(panel(day=dates(np.arange(ROWS)), y=random.random(ROWS).cumsum()))["time"] == "day"


def test_flags_are_written_and_override_what_is_found(new, split, panel, random):
    data = panel(patient=WHO, Site=WHO % 6, day=dates(VISIT), w=random.random(ROWS))
    draft = new(data, "--target", "y", "--group", "Site", "--row-weights", "w", "--refit")
    assert {"group": "Site", "row_weights": "w", "refit": True}.items() < draft.spec[
        "training"
    ].items()
    assert "time" not in draft.spec["training"]
    assert draft.kind("Site") is draft.kind("w") is None
    assert split(data, "--time", "z", "--ignore", "z") == {"time": "z", "refit": True}
    assert split(data, "--no-refit") == {"time": "day"}


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--group y", "is the target"),
        ("--group patiant", "patient"),
        ("--group same", "values that differ"),
        ("--time patient", "dates or numbers"),
        ("--row-weights x", "0 or more"),
    ],
)
def test_unusable_columns_are_refused(cli, panel, option, message):
    data = panel(patient=CODES, same=np.ones(ROWS))
    assert message in cli.error(f"new {data} --target y {option} -o net.yaml")


def test_a_quantity_that_repeats_in_runs_is_no_subject(new, panel, random):
    speed, size = (each_subject(random.permutation(2000)[:SUBJECTS]) for _ in range(2))
    draft = new(panel(speed=speed, size=size), "--target", "y", epochs=0)
    assert (draft.kind("speed"), draft.spec["training"].get("group")) == ("number", None)


def test_labels_that_only_statistics_mark_as_groups_stay_an_input(new, panel, random):
    data = panel(maker=WORDS, size=each_subject(random.normal(size=SUBJECTS)))
    draft = new(data, "--target", "y", epochs=0)
    assert (draft.kind("maker"), draft.spec["training"]["group"]) == ("class", "maker")
