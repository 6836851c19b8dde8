"""The benchmarks that ship with the suite. Each loads only when a study names it."""
