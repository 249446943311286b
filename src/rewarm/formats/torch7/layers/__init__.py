"""Translations of modules into ops, by kind of module."""
