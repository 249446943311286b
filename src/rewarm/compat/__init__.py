"""Stand-ins for the libraries that old scripts import."""
