import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=int(os.environ.get("AWKZARR_EXAMPLES", "60")),
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def corpus():
    """The folder of real files, which is not part of the repository."""
    if not os.environ.get("AWKZARR_CORPUS"):
        pytest.skip("AWKZARR_CORPUS is not set")
    return Path(os.environ["AWKZARR_CORPUS"])


@pytest.fixture
def store(tmp_path):
    """A path with nothing at it."""
    return tmp_path / "data.zarr"
