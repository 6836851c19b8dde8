"""SkillsBench."""

from evoharness.benchmarks.skillsbench.benchmark import SkillsBench

__all__ = ["SkillsBench"]
