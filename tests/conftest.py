import os

import pytest
from hypothesis import HealthCheck, settings

from trainshed.engine import runtime

settings.register_profile(
    "quick",
    max_examples=40,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.register_profile("long", settings.get_profile("quick"), max_examples=5000)
settings.load_profile("quick")  # --hypothesis-profile=long takes its place


@pytest.fixture(scope="session", autouse=True)
def _clean_environment(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("TRAINSHED_", "TF_CONFIG"))]:
            patch.delenv(name)
        patch.setenv("TRAINSHED_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def placement():
    """Starts TensorFlow in this process, for tests of maths. All share these settings."""
    return runtime.start(threads=2, device="cpu", devices=1, gpu_memory=0)
