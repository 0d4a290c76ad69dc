"""`netcli new` then `tune`, beside CatBoost at its defaults and trees that Optuna tunes as long.

    NETCLI_DATA=FOLDER python -m benchmarks.tuning [--minutes M] [--quick] [TABLE]...

The tables are those of the suite, all 30 unless some are named, and each takes three times M.
--quick leaves out the tuned trees, so that a table takes little more than M.
Test rows and errors are as in tables.py. A tree trial is scored on a fifth of the training rows,
which also stop it early. The best is then fitted to all of them, in time that is not limited.
"""

import argparse
import time
from functools import partial

import lightgbm
import optuna
from sklearn.model_selection import train_test_split

from benchmarks.tables import (
    REGRESSION,
    new_trees,
    predictions_of,
    rows_of,
    run_netcli,
    run_trees,
    suite,
)
from benchmarks.timing import print_table

MOST_TREES, PATIENCE = 3000, 50


def catboost_settings(trial):
    return {
        "learning_rate": trial.suggest_float("learning_rate", 0.02, 0.3, log=True),
        "depth": trial.suggest_int("depth", 3, 8),
        "l2_leaf_reg": trial.suggest_float("l2_leaf_reg", 0.5, 30, log=True),
        "random_strength": trial.suggest_float("random_strength", 0.1, 10, log=True),
        "rsm": trial.suggest_float("rsm", 0.5, 1),
    }


def lightgbm_settings(trial):
    return {
        "learning_rate": trial.suggest_float("learning_rate", 0.01, 0.2, log=True),
        "num_leaves": trial.suggest_int("num_leaves", 4, 200, log=True),
        "min_child_samples": trial.suggest_int("min_child_samples", 2, 64, log=True),
        "colsample_bytree": trial.suggest_float("colsample_bytree", 0.4, 1),
        "subsample": trial.suggest_float("subsample", 0.6, 1),
        "subsample_freq": 1,
        "reg_lambda": trial.suggest_float("reg_lambda", 1e-3, 10, log=True),
    }


def run_optuna(name, minutes, problem):
    """The test error, and the seconds that the search and the last fit took."""
    features, truth, began = problem.features, problem.truth, time.perf_counter()
    strata = None if problem.table.task == REGRESSION else truth[problem.training]
    fitted, validation = train_test_split(
        problem.training, test_size=0.2, random_state=0, stratify=strata
    )
    is_catboost = name == "CatBoost"
    settings_of = catboost_settings if is_catboost else lightgbm_settings

    def error(trial):
        trees = new_trees(name, problem, n_estimators=MOST_TREES, **settings_of(trial))
        inputs, targets = features.iloc[validation], truth[validation]
        if is_catboost:
            stopping = {"eval_set": (inputs, targets), "early_stopping_rounds": PATIENCE}
        else:
            callbacks = [lightgbm.early_stopping(PATIENCE, verbose=False)]
            stopping = {"eval_X": inputs, "eval_y": targets, "callbacks": callbacks}
        trees.fit(features.iloc[fitted], truth[fitted], **stopping)
        trial.set_user_attr("trees", trees.tree_count_ if is_catboost else trees.best_iteration_)
        return problem.error(predictions_of(trees, problem, validation), validation)

    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=0))
    study.optimize(error, timeout=60 * minutes)
    best = study.best_trial
    trees = new_trees(name, problem, n_estimators=best.user_attrs["trees"], **settings_of(best))
    trees.fit(features.iloc[problem.training], truth[problem.training])
    seconds = time.perf_counter() - began
    return problem.error(predictions_of(trees, problem, problem.test)), seconds


def main():
    tables, parser = suite(), argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=1)
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("names", nargs="*", metavar="TABLE")
    arguments = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    tuned = () if arguments.quick else ("CatBoost", "LightGBM")
    contestants = {
        "CatBoost": partial(run_trees, "CatBoost"),
        **{f"{name}, tuned": partial(run_optuna, name, arguments.minutes) for name in tuned},
        "netcli tune": partial(run_netcli, command=("tune", "--minutes", arguments.minutes)),
    }
    chosen = {name: tables[name] for name in arguments.names or tables}
    print_table(["Table", *contestants], rows_of(chosen, contestants.values()))


if __name__ == "__main__":
    main()
