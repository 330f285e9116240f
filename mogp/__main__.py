"""`python -m mogp`."""

from mogp.cli import main

main()
