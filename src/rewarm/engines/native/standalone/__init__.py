"""A model as a shared library that needs no rewarm."""
