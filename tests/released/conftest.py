from functools import cache

import pytest

from released.archives import unpack


@pytest.fixture(scope="session")
def unpacked(tmp_path_factory):
    """Gives the folder of a release's archive, which tests only read."""
    return cache(lambda release: unpack(release, tmp_path_factory.mktemp(release)))
