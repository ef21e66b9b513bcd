from contextlib import closing

import pytest

from support.tasks import Tasks


@pytest.fixture
def tasks(tmp_path):
    with closing(Tasks(tmp_path)) as started:
        yield started
