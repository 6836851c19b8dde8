"""A study: its file, its plan, and the driver that carries it out."""
