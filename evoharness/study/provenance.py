"""What is stored about where a result came from. It never holds a key."""

import platform
import re
import subprocess
from contextlib import suppress
from importlib import metadata
from typing import Any

from evoharness.study.spec import Study

_PACKAGES = (
    "evoharness", "alfworld", "anthropic", "duckdb", "mcp", "openai", "optuna", "scipy",
    "swebench", "torch", "transformers", "trl", "vllm",
)  # fmt: skip
_SECRET_KEY = re.compile(r"api[-_]?key$|authorization|password|secret|(^|[-_])token$", re.I)


def provenance() -> dict[str, Any]:
    """The commit is that of the working folder, where a user's studies and plug-ins live."""
    versions = {"python": platform.python_version()}
    for package in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    commit = _git("rev-parse", "HEAD")
    return {
        "versions": versions,
        "platform": platform.platform(terse=True),
        "git_commit": commit,
        "git_dirty": commit and bool(_git("status", "--porcelain")),
    }


def resolved(study: Study, built: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """The study with every default filled in, those of its benchmarks and evolvers too."""
    tree = study.model_dump(mode="json")
    for section, components in built.items():
        for label, settings in components.items():
            tree[section][label] |= settings
    return {key: _without_secrets(key, value) for key, value in tree.items()}


def _without_secrets(key: str, value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _without_secrets(name, item) for name, item in value.items()}
    if isinstance(value, str) and _SECRET_KEY.search(key):
        return "[redacted]"
    if isinstance(value, str) and key.endswith("url"):
        return re.sub(r"(?<=//)[^/]*@|\?.*", "", value)
    return value


def _git(*arguments: str) -> str | None:
    try:
        done = subprocess.run(
            ["git", "--no-optional-locks", *arguments], capture_output=True, text=True, timeout=10
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    return done.stdout.strip() if done.returncode == 0 else None
