"""Imports another results folder. Its journal joins ours, so its runs count as done."""

from collections.abc import Hashable, Iterator
from dataclasses import replace
from itertools import islice
from operator import eq
from pathlib import Path

from evoharness.core.errors import UserError
from evoharness.store import journal
from evoharness.store.events import (
    EpisodeEnded,
    Event,
    HarnessSaved,
    PartFinished,
    Row,
    StudyStarted,
    Updated,
)
from evoharness.store.importing import studies


def import_folder(
    source: Path,
    results: Path,
    study: str | None = None,
    anchor_agents: str | None = None,
    anchor_evolvers: str | None = None,
) -> list[str]:
    """Returns what to tell the user. Everything is checked before anything is written."""
    if source.name == "journal" and not (source / "journal").is_dir():
        source = source.parent
    theirs = studies.starts(source)
    if not theirs:
        raise UserError(f"{source} is not a results folder: it has no study in journal/studies")
    if study is not None:
        if len(theirs) > 1:
            raise UserError(f"--study names one study, and {source} has {', '.join(theirs)}")
        [starts] = theirs.values()
        theirs = {studies.checked_name(study): [replace(start, study=study) for start in starts]}
    pairs = [
        (file, results / file.relative_to(source))
        for file in journal.files(source)
        if file.relative_to(source / "journal").parts[0] != "studies"
    ]
    with studies.one_at_a_time(results):
        ours = studies.starts(results)
        maps = [
            start
            for name, starts in theirs.items()
            for start in _new_maps(starts, ours.get(name, []), anchor_agents, anchor_evolvers)
        ]
        changed = [(file, own) for file, own in pairs if sum(1 for _ in _lacking(file, own))]
        for file, own in changed:
            with studies.writer(own) as writer:
                for event in _lacking(file, own):
                    writer.append(event)
        for start in maps:
            studies.write(results, start)
    if not changed and not maps:
        return [f"{results} already holds all of {source}. Nothing changed."]
    return [f"Imported {len(changed):,} journal files, and the studies {', '.join(theirs)}."]


def _new_maps(
    theirs: list[StudyStarted], ours: list[StudyStarted], agents: str | None, evolvers: str | None
) -> list[StudyStarted]:
    """Their starts of one study that we lack. Ours is only ever extended, never replaced."""
    studies.checked_name(theirs[-1].study)
    new = [start for start in theirs if start not in ours]
    latest = max([*ours, *new], key=lambda start: start.time)
    related = not ours or ours[-1] in theirs or theirs[-1] in ours
    if not related and not _runs(ours[-1]) | _runs(theirs[-1]) <= _runs(latest):
        raise UserError(
            f"both folders have a study {latest.study}, with different runs, so nothing was "
            "imported. Give theirs another name with --study."
        )
    anchored = studies.with_anchors(latest, agents, evolvers)
    return new if anchored == latest else [*new, replace(anchored, time=studies.after(latest))]


def _runs(start: StudyStarted) -> set[Hashable]:
    parts = {(c.benchmark, c.agent, c.evolver, c.run_id, p) for c in start.cells for p in c.parts}
    return {*parts, *start.members}


def _lacking(theirs: Path, ours: Path) -> Iterator[Event]:
    """Their events that our file lacks. Both may have run the same part, but must agree."""
    if all(map(eq, journal.lines(theirs), journal.lines(ours))):
        yield from islice(journal.read(theirs), studies.length(ours), None)
        return
    known = dict(map(_claim, journal.read(ours)))
    for event in journal.read(theirs):
        subject, result = _claim(event)
        if known.get(subject, result) != result or (
            isinstance(event, Row) and subject not in known
        ):
            raise UserError(
                f"{theirs} and {ours} are the same work with different results, so nothing was "
                "imported. Keep the two apart: `--results` reads either folder."
            )
        overtaken = isinstance(event, EpisodeEnded) and ("episode", event.episode_id) in known
        if subject not in known and not overtaken:
            yield event


def _claim(event: Event) -> tuple[Hashable, Hashable]:
    """What an event is about, and what two folders must agree on."""
    match event:
        case EpisodeEnded(episode=episode) if episode.outcome or event.dropped:
            scored = episode.outcome and (episode.success, episode.outcome.score, episode.harness)
            return ("episode", event.episode_id), scored
        case Updated():
            return ("update", event.batch), event.after
        case HarnessSaved():
            return ("harness", event.harness_id), None
        case PartFinished():
            return "finished", event.harness
        case _:
            return hash(journal.encode(event)), None
