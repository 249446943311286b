"""The command line. It translates arguments and prints results."""
