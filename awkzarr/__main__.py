"""`python -m awkzarr`."""

import sys

from awkzarr._cli import main

if __name__ == "__main__":
    sys.exit(main())
