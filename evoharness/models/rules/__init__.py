"""`rules`: a rule-based searcher for household games, which sees only what a model would see."""

from evoharness.models.rules.model import RulesModel

__all__ = ["RulesModel"]
