import pytest

from evoharness.models import retries
from tests.support.tiny_model import save_tiny_model


@pytest.fixture(autouse=True)
def _no_real_endpoints_and_short_waits(monkeypatch):
    for provider in ("OPENAI", "ANTHROPIC"):
        for suffix in ("API_KEY", "BASE_URL", "AUTH_TOKEN", "CUSTOM_HEADERS"):
            monkeypatch.delenv(f"{provider}_{suffix}", raising=False)
    monkeypatch.setattr(retries, "FIRST_WAIT_S", 0.002)


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    pytest.importorskip("transformers")
    return save_tiny_model(tmp_path_factory.mktemp("tiny"))
