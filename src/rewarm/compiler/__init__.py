"""A traced step as plain data, and the pure passes over it."""
