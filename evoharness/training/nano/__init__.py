"""`nano`: a small Qwen3, trained from scratch on a CPU, that reads abbreviated prompts."""
