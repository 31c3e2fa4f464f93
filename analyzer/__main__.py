"""Lets `python -m iron_analyze` stand for the `iron-analyze` command."""

from iron_analyze.cli.app import main

if __name__ == "__main__":
    main()
