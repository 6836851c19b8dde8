import pytest

from tests.support.games import unpack_games


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def put_games(shared_data, tmp_path_factory):
    """Every official game, in the old wording."""
    return unpack_games(shared_data, "put", tmp_path_factory.mktemp("put"))


@pytest.fixture(scope="session")
def move_games(shared_data, tmp_path_factory):
    """The seen games, in the new wording."""
    folder = tmp_path_factory.mktemp("move")
    return unpack_games(shared_data, "move", folder, lambda name: "valid_seen" in name)
