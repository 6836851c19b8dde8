"""A SWE-bench instance, and the recipe that runs one without Docker."""

import re
from typing import Annotated

from pydantic import Field

from evoharness.benchmarks.files import Encoded, Record, Trimmed
from evoharness.benchmarks.toolchains import PythonVersion


class Instance(Record):
    instance_id: Trimmed
    repo: Trimmed
    problem_statement: str
    test_patch: str
    fail_to_pass: Annotated[tuple[str, ...], Encoded]
    pass_to_pass: Annotated[tuple[str, ...], Encoded]
    patch: str = ""
    version: Trimmed = ""
    log_parser: Trimmed = ""
    eval_type: Trimmed = "pass_and_fail"
    image: Trimmed = ""
    eval_script: str = ""

    @property
    def test_files(self) -> list[str]:
        found = re.findall(r"^(?:--- a|\+\+\+ b)/([^\t\n]+)", self.test_patch, re.M)
        return sorted(set(found))


class Recipe(Record):
    instance_id: Trimmed
    sdist: Trimmed
    """An archive beside the recipe file or, failing that, its name on PyPI."""
    test_command: Trimmed
    sdist_sha256: Trimmed = Field("", pattern="^[0-9a-fA-F]{64}$")
    python: PythonVersion | None = None
    pins: Annotated[tuple[Trimmed, ...], Encoded] = ()
    pythonpath: Trimmed = "/testbed"
    status: Trimmed = "ok"
    """Any other value marks a recipe that was tried and does not work."""

    @property
    def release(self) -> tuple[str, str] | None:
        """The project and version that the archive's name gives."""
        found = re.fullmatch(r"(\w[\w.-]*?)-(\d[\w.!+]*?)\.(?:tar\.\w+|zip)", self.sdist)
        return (found[1], found[2]) if found else None
