"""Settings for property tests that give the same verdict on any machine, however busy."""

from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

# Hypothesis mixes in the constants of whichever of our modules are loaded, so its examples would
# depend on the tests that ran before. It has no setting for that.
providers._get_local_constants = lambda: providers._local_constants


def seeded(examples):
    return settings(
        max_examples=examples,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
    )
