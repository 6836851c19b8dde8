"""The commands that read results, and the one that brings in outside ones."""

import sys
from collections.abc import Iterable
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from evoharness.cli.common import DEFAULT_RESULTS, Results, say
from evoharness.core.errors import Halt, UserError

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_PROGRESS = """
SELECT study, count(*) FILTER (status NOT IN ('pending', 'unfinished')) || '/' || count(*) AS runs,
       sum(scored) || '/' || sum(planned) FILTER (status <> 'published') AS episodes,
       sum(errors) AS errors, sum(dropped) AS dropped, total(cost_usd) AS cost_usd
FROM runs GROUP BY study ORDER BY study
"""
_PROGRESS_OF_ARMS = """
SELECT benchmark, agent, evolver,
       count(*) FILTER (status NOT IN ('pending', 'unfinished')) || '/' || count(*) AS runs,
       sum(scored) || '/' || sum(planned) FILTER (status <> 'published') AS episodes,
       sum(errors) AS errors, sum(dropped) AS dropped, sum(edits_accepted) AS edits,
       total(agent_usd) AS agent_usd, total(evolver_usd) AS evolver_usd,
       total(judge_usd) AS judge_usd
FROM runs WHERE study = ? GROUP BY benchmark, agent, evolver ORDER BY benchmark, agent, evolver
"""


class Format(StrEnum):
    TABLE = "table"
    CSV = "csv"
    JSON = "json"
    MARKDOWN = "markdown"
    LATEX = "latex"


FormatOption = Annotated[Format, typer.Option("--format", case_sensitive=False)]


def register(app: typer.Typer) -> None:
    app.command()(sql)
    app.command()(status)
    app.command()(show)
    app.command("import")(import_)


def sql(
    query: Annotated[str, typer.Argument(metavar="[QUERY|FILE|SAVED_NAME]")] = "",
    format_: FormatOption = Format.TABLE,
    results: Results = DEFAULT_RESULTS,
) -> None:
    """Run one read-only query. With none, list the saved queries."""
    from evoharness.analysis.database import connect
    from evoharness.store import formats, queries

    if not query.strip():
        _print(formats.render(queries.listing(results), format_))
        return
    text = queries.resolve(query, results)
    with connect(results) as db:
        queries.confine(db)
        _print(formats.render(queries.run(db, text), format_), exact=format_ is Format.CSV)


def status(
    study: Annotated[str | None, typer.Argument(help="Show each arm of this study.")] = None,
    format_: FormatOption = Format.TABLE,
    rebuild: Annotated[
        bool, typer.Option("--rebuild", help="First rebuild our tables from the journal.")
    ] = False,
    results: Results = DEFAULT_RESULTS,
) -> None:
    """Show progress, spend and warnings."""
    from evoharness.analysis.database import connect, refresh
    from evoharness.store import formats, queries
    from evoharness.store.text import printable
    from evoharness.study.budget import spent_by

    if rebuild and results.is_dir() and not refresh(results, rebuild=True):
        raise Halt(f"another process holds the database in {results}: close it and try again")
    with connect(results) as db:
        if study is None:
            result = queries.run(db, _PROGRESS)
        else:
            result = queries.run(db, _PROGRESS_OF_ARMS, study := known_study(db, study))
        _print(formats.render(result, format_))
        found = "SELECT study, labels, message FROM warnings WHERE study = coalesce(?, study)"
        for name, labels, message in db.execute(found, [study]).fetchall():
            say(printable(f"warning: {name} / {labels}: {message}"))
    # The table prices the current runs alone, which after a rerun is less than was paid.
    if study is not None and (spent := spent_by(study, results)):
        say(f"Spent over all starts, as budget_usd counts it: ${spent:,.4f}")


def show(
    episode: Annotated[str, typer.Argument(help="An episode_id, or its first characters.")],
    results: Results = DEFAULT_RESULTS,
) -> None:
    """Print one episode's transcript."""
    from evoharness.analysis.database import connect
    from evoharness.store import transcripts

    with connect(results) as db:
        _print(transcripts.lines(transcripts.find(db, episode)))


def import_(
    source: Annotated[Path, typer.Argument(metavar="FILE|RESULTS_DIR")],
    study: Annotated[
        str | None, typer.Option(metavar="NAME", help="The default is the file's name.")
    ] = None,
    mapping: Annotated[
        list[str] | None,
        typer.Option("--map", metavar="FIELD=COLUMN", help="Such as agent=run,task=instance_id."),
    ] = None,
    anchor_agents: Annotated[
        str | None, typer.Option(metavar="A,B", help="Harness-updating averages over these.")
    ] = None,
    anchor_evolvers: Annotated[
        str | None, typer.Option(metavar="A,B", help="Harness-benefit ranges over these.")
    ] = None,
    results: Results = DEFAULT_RESULTS,
) -> None:
    """Bring in per-task outcomes, published rates or another results folder."""
    from evoharness.analysis.database import refresh
    from evoharness.store.importing.folder import import_folder
    from evoharness.store.importing.table import import_table
    from evoharness.store.text import printable

    if source.is_dir() and mapping:
        raise UserError("--map is for a file, and a results folder needs none")
    if results.exists():
        refresh(results)  # Refuses a newer folder before anything is written to it.
    if source.is_dir():
        notes = import_folder(source, results, study, anchor_agents, anchor_evolvers)
    else:
        notes = import_table(source, results, study, mapping or (), anchor_agents, anchor_evolvers)
    refresh(results)
    say(printable("\n".join(notes)))


def known_study(db: "DuckDBPyConnection", study: str) -> str:
    """A study's name, given as such or as its file."""
    names = [name for (name,) in db.execute("SELECT study FROM studies ORDER BY 1").fetchall()]
    for name in (study, Path(study).stem):
        if name in names:
            return name
    raise UserError(f"these results have no study {study}. They have: {', '.join(names) or 'none'}")


def _print(lines: Iterable[str], exact: bool = False) -> None:
    """`exact` text keeps its control characters, unless it goes to a terminal."""
    from evoharness.store.text import printable

    exact, encoding = exact and not sys.stdout.isatty(), sys.stdout.encoding or "utf-8"
    for line in lines:
        text = line if exact else printable(line)
        print(text.encode(encoding, "backslashreplace").decode(encoding))
