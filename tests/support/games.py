"""Plays household games in tests, with no study around them."""

import tarfile
from random import Random

from evoharness.benchmarks.alfworld import Household, writer
from evoharness.benchmarks.alfworld.library import FOLDERS
from evoharness.core.episode import play
from evoharness.core.harness import Harness
from evoharness.core.requests import Ask, Step, drive
from evoharness.core.settings import AgentSettings, ModelSpec
from evoharness.core.update import update
from evoharness.models.rules import RulesModel

EMPTY = Harness()


def run(benchmark, task, harness=EMPTY, model="rules", seed=0, asks=None, **settings):
    """One episode of `rules`. Each `Ask` is appended to `asks`."""
    rules, environment = RulesModel(ModelSpec(model=model)), benchmark.open(task)

    def answer(request):
        if isinstance(request, Ask):
            if asks is not None:
                asks.append(request)
            return rules.answer(request)
        if isinstance(request, Step):
            return environment.step(request.action)
        return environment.grade(request.answer)

    try:
        agent = AgentSettings(**settings)
        return drive(play(agent, benchmark, task, environment, harness, seed), answer)
    finally:
        environment.close()


def evolve(benchmark, evolver, tasks, batch=16):
    """The harness that an evolver makes of `rules`' episodes."""
    harness = EMPTY
    for start in range(0, len(tasks), batch):
        episodes = [run(benchmark, task, harness) for task in tasks[start : start + batch]]
        harness, _ = drive(update(harness, evolver, episodes), None)
    return harness


def write_games(data, wording="move", **sizes):
    """Lay generated games out as the official data is. Returns their files."""
    household, files = Household(wording=wording), []
    for split, size in sizes.items():
        for index, task in enumerate(household.tasks(split)[:size]):
            folder = data / "json_2.1.1" / FOLDERS[split] / f"{task.family}-{index}" / "trial"
            folder.mkdir(parents=True)
            files.append(folder / "game.tw-pddl")
            files[-1].write_text(writer.dumps(household.game(task)))
    return files


def unpack_games(shared_data, wording, folder, keep=lambda name: True):
    with tarfile.open(shared_data / f"alfworld-{wording}.tar.xz", "r|xz") as archive:
        for member in archive:
            if member.isfile() and keep(member.name):
                path = folder / member.name
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(archive.extractfile(member).read())
    return folder


def walk(engine, seed, steps, first=()):
    """Some given commands, then random ones. Returns each command with the state after it.

    The verb is drawn first, or nearly every step would be `go to`. One in twelve is a command that
    was admissible at some earlier step, or never.
    """
    random, trace = Random(seed), [("", engine.state)]
    trace += [(command, engine.step(command)) for command in first]
    stale = ["", "dance", "LOOK", " look ", "help", "go to"]
    for _ in range(steps):
        offered = engine.state.admissible
        verbs = sorted({command.split()[0] for command in offered})
        weights = [1 if verb in ("help", "inventory", "close") else 4 for verb in verbs]
        [verb] = random.choices(verbs, weights)
        command = random.choice([c for c in offered if c.split()[0] == verb])
        stale.append(command)
        if random.random() < 1 / 12:
            command = random.choice(stale)
        trace.append((command, engine.step(command)))
    return trace
