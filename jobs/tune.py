"""`opforge tune`, as an entry script for `ray job submit`."""

import sys

from opforge.cli.main import main

main(["tune", *sys.argv[1:]])
