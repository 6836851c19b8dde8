"""Gains, their intervals and verdicts, computed once into the tables behind the views."""
