"""`pilotage pilot`, held until its stdin closes, so that it loads while central is starting."""

import sys
from importlib import import_module

from pilotage_cli.main import main

if __name__ == "__main__":
    import_module("pilotage_pilot.main")
    sys.stdin.read()
    main()
