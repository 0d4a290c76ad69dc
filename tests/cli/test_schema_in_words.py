"""`netcli schema NAME`."""

from netcli.layers import Layer


def test_every_layer_is_listed_and_explained(cli):
    listing = cli("schema layer").stdout
    for name, kind in Layer.members.items():
        assert f"\n  {name}\n" in listing
        text = cli(f"schema layer.{name}").stdout
        assert all(f"\n  {key}: " in text for key in kind.options())


def test_values_and_defaults_are_in_words(cli):
    assert 'mode: nearest, bilinear (default "nearest")' in cli("schema upsample").stdout
    assert "groups: integer (required)" in cli("schema group_norm").stdout
    assert "batch_size: " in cli("schema training").stdout


def test_a_shared_name_gives_each_meaning(cli):
    both = cli("schema class").stdout
    assert "class encoder: " in both
    assert "class decoder: " in both


def test_an_unknown_name_gets_a_suggestion(cli):
    assert 'Did you mean "upsample"?' in cli.error("schema upsampel")
