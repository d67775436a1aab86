"""Runs the command line as `python -m tracker`."""

from tracker.commands import main

if __name__ == "__main__":
    main()
