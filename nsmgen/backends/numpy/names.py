"""Gives a name to each subscripted array that some lines of NumPy would work out repeatedly.

On small arrays, subscripts take a fifth of a step's time.
"""

import re
from collections import Counter
from collections.abc import Container, Mapping

from nsmgen.backends.names import Names

_NAME = r"[^\s()\[\],=+*/<>-]+"  # \w would leave out the accents that a name may have


def name_repeats(
    lines: list[str], names: Names, suffixes: Mapping[str, str], among: Container[str] | None = None
) -> list[str]:
    """With `suffixes` of `{"t": "now"}`, a repeated `x[t]` is bound to `x_now` above the lines."""
    pattern = re.compile(rf"({_NAME})\[({'|'.join(suffixes)})\]( \+?= )?")
    uses: Counter[tuple[str, str]] = Counter()
    for line in lines:
        for array, moment, sign in pattern.findall(line.partition("#")[0]):
            if among is None or array in among:
                uses[array, moment] += 2 if "+" in sign else 1  # += stores its result back
    named = {
        (array, moment): names.claim((array, moment), f"{array}_{suffixes[moment]}")
        for (array, moment), count in uses.items()
        if count > 1
    }

    def rename(match: re.Match[str]) -> str:
        if not (name := named.get((match[1], match[2]))):
            return match[0]
        return name + ("[...] = " if match[3] == " = " else match[3] or "")

    bindings = unpacking({name: f"{array}[{moment}]" for (array, moment), name in named.items()})
    return bindings + [line if "#" in line else pattern.sub(rename, line) for line in lines]


def unpacking(values: Mapping[str, str]) -> list[str]:
    """Assignments of three names to a line."""
    names = list(values)
    groups = (names[start : start + 3] for start in range(0, len(values), 3))
    return [f"{', '.join(group)} = {', '.join(map(values.__getitem__, group))}" for group in groups]
