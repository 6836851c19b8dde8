"""SWE-bench Verified."""

from evoharness.benchmarks.swebench.benchmark import SWEBench

__all__ = ["SWEBench"]
