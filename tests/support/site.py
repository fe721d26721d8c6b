"""A worker node's environment and programs, made up for one test."""

import os


class FakeSite:
    """Starts with an empty environment, so that the batch job that runs the tests stays unseen."""

    def __init__(self, folder, monkeypatch):
        self.folder = folder
        self._monkeypatch = monkeypatch
        for name in list(os.environ):
            if not name.startswith("PYTEST"):
                monkeypatch.delenv(name)
        self.export(PATH=folder)

    def export(self, **variables):
        for name, value in variables.items():
            self._monkeypatch.setenv(name, str(value))

    def script(self, name, body):
        path = self.folder / name
        path.write_text(f"#!/bin/sh\nPATH={os.defpath}\n{body}\n")
        path.chmod(0o755)

    def tool(self, name, answers):
        """Makes a program that knows only these argument lines."""
        cases = (f"\"{line}\") cat <<'END'\n{answer}\nEND\n;;" for line, answer in answers.items())
        self.script(name, f'case "$*" in\n{"".join(cases)}\n*) exit 2;;\nesac')
