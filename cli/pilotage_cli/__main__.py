"""`python -m pilotage_cli` is the `pilotage` command."""

from pilotage_cli.main import main

main()
