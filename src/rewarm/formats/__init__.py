"""Readers and writers. Only they know which framework a model came from."""
