"""Formulas that are too long for the table. Every module's functions are in its scope."""
