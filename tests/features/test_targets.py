"""Targets, and the answers that come back for them."""

import numpy as np
import pytest

from tests.shell import write, write_table

X = np.linspace(-1, 1, 40)
CLASSIFIER = (
    "layers: [linear, softmax]\noutput: {target: y}\ntraining: {epochs: 60, learning_rate: 0.1}"
)


def halves(low, high):
    return [low if x < 0 else high for x in X]


def predictions(cli, column="prediction"):
    return [row[column] for row in cli.rows("run net.safetensors x.csv")]


@pytest.mark.parametrize("ending", ["[linear, softmax]", "[1, sigmoid]"])
@pytest.mark.parametrize(
    "labels", [("no", "yes"), ("False", "Maybe"), ("02116", "2116"), ("0", "1"), ("9", "10")]
)
def test_labels_come_back_as_they_were_typed(cli, ending, labels):
    write("net.yaml", CLASSIFIER.replace("[linear, softmax]", ending))
    cli(["train", "net.yaml", write_table("x.csv", x=X, y=halves(*labels))])
    assert predictions(cli) == halves(*labels)
    assert list(cli.rows("run net.safetensors x.csv")[0])[1:] == [f"p_{label}" for label in labels]


@pytest.mark.parametrize("size", [1, 2])
def test_a_class_decoder_reads_bare_outputs_as_logits(cli, size):
    write(
        "net.yaml",
        CLASSIFIER.replace("linear, softmax", str(size)).replace("y}", "y, decoder: class}", 1),
    )
    cli(["train", "net.yaml", write_table("x.csv", x=X, y=halves("a", "b"))])
    assert predictions(cli) == halves("a", "b")
    first = cli.rows("run net.safetensors x.csv")[0]
    assert float(first["p_a"]) + float(first["p_b"]) == pytest.approx(1)


def test_one_label_has_several_spellings(cli):
    cli(["train", write("net.yaml", CLASSIFIER), write_table("x.csv", x=X, y=halves("1.0", "2"))])
    np.save("x.npy", X)
    np.save("y.npy", halves(1, 2))
    assert cli.json("eval net.safetensors x.npy y.npy --json")["accuracy"] == 1


def test_a_target_with_one_class_is_refused(cli):
    write_table("x.csv", x=X, y=halves("a", ""))
    assert "nothing to learn" in cli.error(["train", write("net.yaml", CLASSIFIER), "x.csv"])


def test_a_target_label_that_the_model_never_saw_is_refused_but_a_twin_is_not(cli):
    cli(
        [
            "train",
            write("net.yaml", CLASSIFIER),
            write_table("x.csv", x=X, y=halves("<=50K", ">50K")),
        ]
    )
    write_table("test.csv", x=[-1, 1], y=[" <=50k.", ">50K."])
    assert cli.json("eval net.safetensors test.csv --json")["accuracy"] == 1
    write_table("test.csv", x=[-1, 1], y=["<=50K", "rich"])
    for command in ("eval", "train"):
        assert 'test.csv:3: column "y" holds "rich"' in cli.error(
            f"{command} net.safetensors test.csv"
        )


def test_rows_without_a_target_are_left_out_and_counted(cli):
    write(
        "net.yaml",
        "layers: [1]\noutput: {target: y, decoder: {type: number, missing_values: [-200]}}",
    )
    write_table("x.csv", x=[*X, 9, 9, 9], y=[*(3 * X), "", "NA", -200])
    assert "left out 3 rows with no target" in cli("train net.yaml x.csv").stderr
    scores = cli.json("eval net.safetensors x.csv --json")
    assert scores["rows"] == 40
    assert scores["rmse"] < 0.01
    assert len(predictions(cli)) == 43


def test_numbers_come_back_in_their_units_without_losing_digits(cli):
    write_table("x.csv", x=X, near=1e9 + 10 * X, far=-5000 * X)
    cli(
        [
            "train",
            write("net.yaml", "layers: [linear]"),
            "x.csv",
            "--target",
            "near",
            "--target",
            "far",
        ]
    )
    assert np.allclose(np.float64(predictions(cli, "prediction_near")) - 1e9, 10 * X, atol=0.05)
    answer = cli.json("run net.safetensors --value '[0.5]'")["prediction"]
    assert answer == {
        "near": pytest.approx(1e9 + 5, abs=0.05),
        "far": pytest.approx(-2500, rel=0.01),
    }


def test_a_final_sigmoid_on_several_columns_is_multi_label(cli):
    write(
        "net.yaml",
        "layers: [linear, sigmoid]\noutput: {target: [up, down]}\ntraining: {learning_rate: 0.1}",
    )
    cli(["train", "net.yaml", write_table("x.csv", x=X, up=halves(0, 1), down=halves(1, 0))])
    assert list(cli.rows("run net.safetensors x.csv")[0]) == [
        "prediction_up",
        "prediction_down",
        "p_up",
        "p_down",
    ]
    assert predictions(cli, "prediction_down") == halves("1", "0")
    write_table("x.csv", x=X, up=halves(0, 2), down=halves(1, 0))
    assert "holds 2, but a multi-label target is 0 or 1" in cli.error("train net.yaml x.csv")


def test_targets_of_shape_n_fit_an_output_of_one(cli):
    """A [n] target against a [n, 1] output must not broadcast to an n by n loss."""
    write("net.yaml", "layers: [{type: linear, weight: [[2]]}]")
    for rows in (1, 3):
        np.save("x.npy", np.arange(1, rows + 1)[:, None])
        np.save("y.npy", 2 * np.arange(1, rows + 1) + 3)
        assert cli.json("eval net.yaml x.npy y.npy --json")["loss"] == 9


def test_targets_must_be_as_many_as_the_examples(cli):
    np.save("x.npy", np.ones((5, 2)))
    np.save("y.npy", np.arange(4))
    assert "x.npy: this has 5 rows, but y.npy has 4" in cli.error(
        ["train", write("net.yaml", "layers: [1]"), "x.npy", "y.npy"]
    )


@pytest.mark.parametrize(
    ("ending", "message"), [("softmax", "does not sum to 1"), ("sigmoid", "needs 0..1")]
)
def test_targets_that_a_loss_would_make_nonsense_of_are_refused(cli, ending, message):
    np.save("x.npy", np.ones((2, 2)))
    np.save("y.npy", [[0, 1], [1, 1 if ending == "softmax" else 3]])
    assert message in cli.error(
        ["train", write("net.yaml", f"layers: [2, {ending}]"), "x.npy", "y.npy"]
    )


def test_text_in_a_number_target_suggests_a_classifier(cli):
    write_table("x.csv", x=X, y=halves("a", "b"))
    assert "softmax" in cli.error(
        ["train", write("net.yaml", "layers: [2]"), "x.csv", "--target", "y"]
    )


def test_an_autoencoder_and_a_net_of_sequences_train(cli):
    np.save("x.npy", np.outer(X, [1, 2, -1]))
    write("net.yaml", "input: {encoder: number}\nlayers: [1, linear]\noutput: {reconstruct: true}")
    cli("train net.yaml x.npy")
    assert cli.json("eval net.safetensors x.npy --json")["rmse"] < 0.01
    write("x.jsonl", '{"x": [[1], [2]], "y": [[2], [4]]}\n{"x": [[3]], "y": [[6]]}\n')
    write("net.yaml", "layers: [{type: linear, last_axis: true}]\ntraining: {learning_rate: 0.1}")
    cli("train net.yaml x.jsonl --target y")
    assert np.allclose(
        cli.json("run net.safetensors --value '[[4], [5], [0]]'"), [[8], [10], [0]], atol=0.01
    )


def test_a_twin_of_a_listed_label_changes_nothing_in_training(cli, tmp_path):
    text = (tmp_path / "sample_data/penguins.csv").read_text()
    for name, content in (("clean", text), ("twin", text.replace("Adelie", "ADELIE.", 1))):
        cli(
            [
                "train",
                "specs/penguins.yaml",
                write("penguins.csv", content),
                "--epochs",
                1,
                "-o",
                name,
            ]
        )
    assert (tmp_path / "twin").read_bytes() == (tmp_path / "clean").read_bytes()


def test_multi_label_targets_may_be_words_and_the_outputs_logits(cli):
    write_table("x.csv", x=X, up=halves("False", "True"), down=halves("yes", "no"))
    write(
        "net.yaml",
        "layers: [linear, sigmoid]\noutput: {target: [up, down]}\ntraining: {learning_rate: 0.1}",
    )
    assert cli.json("train net.yaml x.csv --json")["scores"]["accuracy"] == 1
    write_table("x.csv", x=X, up=halves(0, 1), down=halves(1, 0))
    write(
        "net.yaml",
        "layers: [2]\noutput: {target: [up, down]}\ntraining: {loss: binary_cross_entropy}",
    )
    scores = cli.json("train net.yaml x.csv --json")["scores"]
    assert scores["log_loss"] == pytest.approx(scores["loss"], rel=1e-4)


def test_of_the_decoders_only_number_takes_sequences(cli):
    lines = [
        '{"x": [1, 2], "y": [1100, 1200]}',
        '{"x": [3], "y": [1300]}',
        '{"x": [1, 5], "y": [0, null]}',
    ]
    write("x.jsonl", "\n".join(lines))
    spec = "input: {shape: [varying, 1]}\nlayers: [{type: linear, last_axis: true, size: 1}]\noutput: {target: y, decoder: number}"
    assert (
        "left out 1 row"
        in cli(["train", write("net.yaml", spec), "x.jsonl", "--learning-rate", 0.1]).stderr
    )
    assert np.allclose(
        cli.json("run net.safetensors --value '[[4], [0]]'"), [[1400], [1000]], atol=5
    )
    assert "vary in length" in cli.error(
        ["train", write("net.yaml", spec.replace("number", "multi_label")), "x.jsonl"]
    )


def test_a_continuous_target_is_not_taken_for_labels(cli):
    write_table("x.csv", x=range(99), y=np.linspace(0.1, 0.9, 99))
    assert "end the net with a linear layer" in cli.error(
        ["train", write("net.yaml", CLASSIFIER), "x.csv"]
    )
