import pytest


@pytest.fixture(scope="session")
def _cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(autouse=True)
def own_cache(_cache, monkeypatch):
    """Keep what tests build out of the user's cache."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(_cache))
