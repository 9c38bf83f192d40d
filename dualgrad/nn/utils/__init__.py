"""Tools that work on the parameters of a module."""
