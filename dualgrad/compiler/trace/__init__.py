"""Runs a function once, and notes its primitives and the Python state that it depends on."""
