"""The entry point of `python -m sweeper`."""

from .cli import main

main()
