"""Brings outside results into the journal: a table of outcomes or rates, or a results folder."""
