"""Turns grammar.lark into tables.json, so that reading a job file need not import lark.

That import alone takes longer than the rest of reading a small file.
"""

import json
from pathlib import Path
from typing import Any

from lark import Lark
from lark.parsers.lalr_analysis import Shift

STARTS = ["file", "expression"]


def build_tables() -> dict[str, Any]:
    """An action n >= 0 shifts to state n, and an action n < 0 reduces by rule ~n."""
    grammar = Path(__file__).with_name("grammar.lark").read_text()
    lark = Lark(grammar, parser="lalr", lexer="basic", start=STARTS)
    table = lark.parser.parser.parser.parse_table
    spelling = {terminal.name: terminal.pattern.value for terminal in lark.terminals}
    # Lark's numbering differs from run to run, so states are numbered as they are reached.
    order = [table.start_states[start] for start in STARTS]
    states = []
    for state in order:
        row = {}
        for symbol, (action, target) in sorted(table.states[state].items()):
            if action is Shift and target not in order:
                order.append(target)
            number = order.index(target) if action is Shift else ~lark.rules.index(target)
            row[spelling.get(symbol, str(symbol))] = number
        states.append(row)
    return {
        "starts": {s: [n, order.index(table.end_states[s])] for n, s in enumerate(STARTS)},
        "rules": [[rule.origin.name, len(rule.expansion), rule.alias] for rule in lark.rules],
        "states": states,
    }


if __name__ == "__main__":
    text = json.dumps(build_tables(), separators=(",", ":"))
    Path(__file__).with_name("tables.json").write_text(text + "\n")
