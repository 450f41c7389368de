"""`opforge train`, as an entry script for `ray job submit`."""

import sys

from opforge.cli.main import main

main(["train", *sys.argv[1:]])
