"""The one way to find, recognise, decode and write a file."""
