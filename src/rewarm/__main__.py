"""`python -m rewarm`, which is also how `torchrun -m rewarm` starts it."""

from rewarm.cli.main import main

main()
