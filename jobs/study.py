"""`opforge study`, as an entry script for `ray job submit`."""

import sys

from opforge.cli.main import main

main(["study", *sys.argv[1:]])
