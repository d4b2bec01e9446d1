"""`python -m bychance`."""

from bychance.cli import main

main()
