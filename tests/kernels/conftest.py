import pytest

from trainshed.kernels import library


@pytest.fixture(autouse=True)
def _kernels():
    if not library.could_run():
        pytest.skip(library.narrower_promise())
    assert library.is_available(), library.narrower_promise()
    yield
    library.set_threads(2)
