"""Trains a study's policies, and turns `policy/NAME` into an agent."""

from typing import TYPE_CHECKING

from evoharness.core.errors import UserError
from evoharness.store.events import Member
from evoharness.study.runs import Agent
from evoharness.study.spec import AgentSpec

if TYPE_CHECKING:
    from evoharness.study.plan import Plan
    from evoharness.study.session import Session


def resolve(plan: "Plan", spec: AgentSpec, seed: int) -> Agent:
    """Called before training, so it names the checkpoint and its bank without opening them."""
    raise UserError(f"model: {spec.model} is not a policy of this study")


def members(plan: "Plan") -> list[Member]:
    """Check every policy, before any model call, and label its trainings."""
    return []


def describe(plan: "Plan") -> list[str]:
    """Lines for --dry-run."""
    return []


def train(session: "Session", until: str | None = None) -> None:
    """Train what is missing. What cannot be finished goes into `session.unfinished`."""
