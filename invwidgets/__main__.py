"""`python -m invwidgets`."""

import sys

from invwidgets.cli import main

sys.exit(main())
