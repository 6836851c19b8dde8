"""`report`."""

from pathlib import Path
from typing import Annotated

import typer

from evoharness.cli.common import DEFAULT_RESULTS, Results
from evoharness.core.errors import UserError


def report(
    study: Annotated[
        str | None,
        typer.Argument(metavar="[STUDY]", help="A study's name or file. Left out, the latest."),
    ] = None,
    results: Results = DEFAULT_RESULTS,
) -> None:
    """Write a study's report, one offline HTML file, and print its path."""
    from evoharness.report import build

    typer.echo(build(results.expanduser(), study and _name(study)))


def _name(study: str) -> str:
    """A study file may give its study another name than its own."""
    path = Path(study).expanduser()
    if path.suffix.lower() not in (".yaml", ".yml") and path.name == study:
        return study
    from evoharness.study.load import find, load

    path = find(study)
    try:
        return load(path).name
    except UserError as error:
        raise UserError(f"{path}: {error}") from None


def register(app: typer.Typer) -> None:
    app.command()(report)
