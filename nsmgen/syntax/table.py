"""The grammar's LALR table, and the loop that follows it.

lark builds the table. Importing lark and building take longer than compiling most specs, so the
result is kept in `table.json`. After a change to the grammar it is built afresh on each run, until
`keep()` has rewritten that file.
"""

import json
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

from nsmgen.support.errors import Span
from nsmgen.syntax.scan import Token

GRAMMAR, KEPT = (Path(__file__).with_name(name) for name in ("grammar.lark", "table.json"))


class Terminal(str):
    kind: str
    span: Span


class Unexpected(Exception):
    """The grammar has no place for terminal number `place`, or the clause ends too soon."""

    def __init__(self, place: int) -> None:
        self.place = place


class _Inline(list[Any]):
    """The items of a rule such as `_list`, which become those of the rule around it."""


def reduce_all(tokens: Sequence[Token], builder: object) -> Any:
    """Parse, calling the builder's method of each rule's name with the rule's items."""
    table = _table()
    actions, rules = table["actions"], table["rules"]
    states: list[int] = [table["start"]]
    values: list[Any] = []
    for place, token in enumerate([*tokens, Token("$END", "", tokens[-1].span)]):
        while (action := actions[states[-1]].get(token.kind)) is not None and action < 0:
            symbol, length, method, kept = rules[~action]
            values[-length:] = [_built(values[-length:], kept, method, builder)]
            del states[-length:]
            states.append(actions[states[-1]][symbol])
            if token.kind == "$END" and states[-1] == table["end"]:
                return values[-1]
        if action is None:
            raise Unexpected(place)
        terminal = Terminal(token.text)
        terminal.kind, terminal.span = token.kind, token.span
        states.append(action)
        values.append(terminal)
    raise AssertionError("the end is never shifted")


def _built(parts: list[Any], kept: list[int | None], method: str, builder: object) -> Any:
    items = _Inline()
    for part in (None if place is None else parts[place] for place in kept):
        if not isinstance(part, _Inline):
            items.append(part)
        elif items:
            items += part
        else:
            items = part  # not copied, so that a long list takes linear time
    if method.startswith("_"):
        return items
    return getattr(builder, method)(items) if method else items[0]


@cache
def _table() -> dict[str, Any]:
    table: dict[str, Any] = json.loads(KEPT.read_bytes())
    return table if table["grammar"] == GRAMMAR.read_text(encoding="utf-8") else build()


def build() -> dict[str, Any]:
    """An action is the state to go to, or the complement of the number of the rule to reduce by."""
    import lark

    grammar = GRAMMAR.read_text(encoding="utf-8")
    parser: Any = lark.Lark(grammar, parser="lalr", lexer="basic")
    found = parser.parser.parser._parse_table

    def described(rule: Any) -> list[Any]:
        symbols = iter(enumerate(rule.expansion))
        gaps = rule.options.empty_indices or [False] * len(rule.expansion)  # for absent [options]
        slots = [(None, None) if is_gap else next(symbols) for is_gap in gaps]
        kept = [place for place, symbol in slots if not getattr(symbol, "filter_out", False)]
        method = "" if rule.options.expand1 else rule.alias or rule.origin.name
        return [rule.origin.name, len(rule.expansion), method, kept]

    actions = [
        {
            symbol: target if isinstance(target, int) else ~parser.rules.index(target)
            for symbol, (_, target) in sorted(found.states[state].items())
        }
        for state in range(len(found.states))
    ]
    ends = {"start": found.start_states["start"], "end": found.end_states["start"]}
    return {
        "grammar": grammar,
        **ends,
        "rules": [*map(described, parser.rules)],
        "actions": actions,
    }


def keep() -> None:
    KEPT.write_text(json.dumps(build(), separators=(",", ":")) + "\n", encoding="utf-8")
