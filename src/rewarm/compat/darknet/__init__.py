"""The stand-in for darknet.py, and for the library behind it."""
