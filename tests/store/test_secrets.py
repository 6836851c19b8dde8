from evoharness.store.secrets import protect, redact_text, without_secrets


def test_a_key_is_redacted_and_a_dummy_word_is_left_in_ordinary_text(monkeypatch):
    monkeypatch.setenv("LOCAL_API_KEY", "anything")
    monkeypatch.setenv("HOSTED_API_KEY", "sk-0123456789")
    protect()
    assert redact_text("take anything, sk-0123456789") == "take anything, [redacted]"


def test_keys_leave_fields_flags_and_urls():
    settings = {
        "args": ["--api-key", "k1", "--hf-token=k2", "--max-model-len", "8192"],
        "routes": [{"Authorization": "k3", "base_url": "http://me:k4@127.0.0.1/v1?key=k5"}],
    }
    assert without_secrets(settings) == {
        "args": ["--api-key", "[redacted]", "--hf-token=[redacted]", "--max-model-len", "8192"],
        "routes": [{"Authorization": "[redacted]", "base_url": "http://127.0.0.1/v1"}],
    }
