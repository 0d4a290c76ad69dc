import pytest

import netcli
from tests.series.tables import shops, spec


@pytest.fixture(scope="session")
def shop_model(tmp_path_factory):
    """The path of a model of `shops`, which knows the promotions ahead."""
    path = tmp_path_factory.mktemp("series") / "shops.safetensors"
    netcli.train(spec(group="shop", known="promo", history=21), shops(), output=path)
    return path
