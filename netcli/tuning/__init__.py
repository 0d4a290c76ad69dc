"""Hyperparameter search for `netcli tune`: the search space, pruning and ensemble selection."""
