"""Household tasks in text: the official ALFWorld games, and generated ones on the same engine."""

from evoharness.benchmarks.alfworld.benchmarks import ALFWorld, Household

__all__ = ["ALFWorld", "Household"]
