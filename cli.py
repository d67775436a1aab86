"""The command line, from a checkout: `python cli.py launch`."""

from tracker.commands import main

if __name__ == "__main__":
    main()
