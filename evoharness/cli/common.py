"""What every command shares. Commands import the rest inside their bodies, so `--help` is quick."""

from pathlib import Path
from typing import Annotated

import typer

DEFAULT_RESULTS = Path("results")
Results = Annotated[
    Path,
    typer.Option(
        "--results",
        envvar="EVOHARNESS_RESULTS",
        metavar="DIR",
        callback=lambda value: value.expanduser(),
        help="The folder that holds the journal and results.duckdb.",
    ),
]
StudyName = Annotated[
    str, typer.Argument(metavar="STUDY", help="A YAML file, or the name of a shipped study.")
]
Overrides = Annotated[
    list[str] | None,
    typer.Argument(metavar="[KEY=VALUE]...", help="Overrides, such as seeds=[0,1]."),
]


def say(text: str) -> None:
    """Progress and warnings go to stderr, so that stdout holds only data."""
    typer.echo(text, err=True)
