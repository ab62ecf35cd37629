"""`python -m ptile`."""

from ptile.cli import main

if __name__ == "__main__":
    main()
