"""Using netcli from Python."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import threadpool_info

import netcli

DATA = "sample_data/penguins.csv"


def test_python_and_the_command_line_make_the_same_model(cli, penguins, tmp_path):
    netcli.save(netcli.train("specs/penguins.yaml", DATA, epochs=30), "ours")
    assert (tmp_path / "ours").read_bytes() == penguins.read_bytes()


def test_columns_rows_and_files_give_the_same_answers(cli, penguins):
    row = {"island": "Torgersen", "bill_length_mm": 39.1, "bill_depth_mm": 18.7}
    row |= {"flipper_length_mm": 181, "body_mass_g": 3750}
    model = netcli.load(penguins)
    tables = (DATA, [row], {name: np.array([value]) for name, value in row.items()})
    answers = [netcli.predict(model, table) for table in tables]
    assert [each["prediction"][0] for each in answers] == ["Adelie"] * 3
    chances = [each["probabilities"]["Gentoo"][0] for each in answers]
    assert chances == pytest.approx([chances[0]] * 3, rel=1e-4)


@pytest.mark.parametrize(
    "setting",
    [
        {"epochs": 0},
        {"learning_rate": float("nan")},
        {"validation": np.float32(1.5)},
        {"resume": True},
    ],
)
def test_a_bad_setting_is_an_error(cli, setting):
    with pytest.raises(netcli.NetcliError, match=next(iter(setting))):
        netcli.train("specs/penguins.yaml", DATA, **setting)


def test_blas_gets_its_threads_back_after_calls_that_overlap(cli, penguins):
    netcli.predict(penguins, DATA)  # Loads the libraries.
    before = threadpool_info()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: netcli.predict(penguins, DATA), range(16)))
    assert threadpool_info() == before


def test_everything_listed_is_exported():
    assert all(callable(getattr(netcli, name)) for name in netcli.__all__)


@pytest.mark.parametrize("name", ["a.csv", "a.CSV.gz", "a.xlsx"])
def test_data_in_the_place_of_the_net_is_named_as_such(tmp_path, name):
    (tmp_path / name).write_text("a,b\n1,2\n")
    with pytest.raises(netcli.NetcliError, match="this is data, but"):
        netcli.load(tmp_path / name)
