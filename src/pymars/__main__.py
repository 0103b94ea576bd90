"""Run the command line as `python -m pymars`."""

import sys

from pymars._cli import main

if __name__ == "__main__":
    sys.exit(main())
