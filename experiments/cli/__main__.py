"""`python -m experiments.cli` is the command too."""

from experiments.cli import main

main(prog_name="interp")
