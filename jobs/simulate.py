"""`opforge simulate`, as an entry script for `ray job submit`."""

import sys

from opforge.cli.main import main

main(["simulate", *sys.argv[1:]])
