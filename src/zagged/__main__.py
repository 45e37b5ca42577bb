"""`python -m zagged`."""

from zagged.cli import main

main(prog_name="zagged")
