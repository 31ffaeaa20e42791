"""Lets `python -m jevfilter` stand for the `jevfilter` command."""

import sys

from jevfilter.cli.main import main

sys.exit(main())
