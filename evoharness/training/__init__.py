"""Trains policies: SFT, then GRPO. Importing this package, `spec` or `job` loads no torch."""
