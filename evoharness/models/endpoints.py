"""Where a remote model's calls go, and which key goes with them."""

import os
from dataclasses import dataclass
from urllib.parse import urlsplit

from evoharness.core.errors import UserError
from evoharness.core.settings import ModelSpec

_HOSTED = {"openai": "https://api.openai.com/v1", "anthropic": "https://api.anthropic.com"}
NO_KEY = "none"
"""The SDKs insist on a key, even for a server that wants none."""


@dataclass(frozen=True, slots=True)
class Endpoint:
    url: str
    key_env: str | None
    hosted: bool
    """Whether this is the provider's own service, not a compatible server."""

    @classmethod
    def of(cls, spec: ModelSpec) -> "Endpoint":
        provider = spec.model.partition("/")[0]
        hosted = _HOSTED.get(provider, "")
        default = os.environ.get(f"{provider.upper()}_BASE_URL") or hosted
        url = (spec.base_url or ("http://127.0.0.1" if spec.serve else default)).strip()
        # The provider's usual key is for its usual endpoint, and for nobody else's server.
        usual = _origin(url) == _origin(default)
        key_env = spec.api_key_env or (f"{provider.upper()}_API_KEY" if usual else None)
        return cls(url.rstrip("/"), key_env, _origin(url) == _origin(hosted))

    @property
    def address(self) -> str:
        """The host and port, without whatever secret the rest of the URL may hold."""
        return urlsplit(self.url).netloc.rpartition("@")[2]

    def key(self) -> str:
        if self.key_env is None:
            return NO_KEY
        key = os.environ.get(self.key_env, "").strip()
        if not key and not (self.key_env.isidentifier() and self.key_env.isupper()):
            # It may be the key itself, so it is not repeated.
            raise UserError("api_key_env: give the name of a variable that is set, not the key")
        if not key:
            raise UserError(
                f"api_key_env: {self.key_env} is not set; export it, name another variable, "
                "or give the base_url of a server that needs no key"
            )
        if not (key.isascii() and key.isprintable()):
            raise UserError(f"api_key_env: {self.key_env} holds characters that no key has")
        return key


def model_name(spec: ModelSpec) -> str:
    """What follows the provider in `provider/NAME`."""
    provider, _, name = spec.model.partition("/")
    if not name.strip():
        raise UserError(f"model: name the model, as in {provider}/NAME")
    return name


def _origin(url: str) -> tuple[str, str | None, int | None] | None:
    if not url:
        return None
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and url.isprintable():
            return parts.scheme, parts.hostname, parts.port
    except ValueError:
        pass
    raise UserError("base_url: give a whole URL, such as http://127.0.0.1:8000/v1")
