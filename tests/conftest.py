from hypothesis import HealthCheck, settings

# Seeded, so that a failure repeats. No deadline, because the first example pays for compilation.
settings.register_profile(
    "amxsmall", derandomize=True, deadline=None, max_examples=40, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("amxsmall")
