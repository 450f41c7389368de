"""`opforge evaluate`, as an entry script for `ray job submit`."""

import sys

from opforge.cli.main import main

main(["evaluate", *sys.argv[1:]])
