"""A long spec's text in, an excerpt out that is quick to check against the limits.

Reading a megabyte takes many seconds, and a spec that is past a limit should not have to wait for
that. The excerpt leaves out comments, the middle of each long run of harmless terms or lines, and
all that lies past a budget. Leaving things out never takes a spec past a limit, so a limit that the
excerpt passes is passed by the spec. What is left out becomes spaces, so every span holds for both.
"""

import re
from dataclasses import dataclass

from nsmgen.syntax.scan import CLOSER

BUDGET = 5_000  # characters other than spaces

# A harmless term is short, and holds no size and no delay that could be large.
_TERM = r"(?:[^-+,=\n()\[\]{}]++|\([^()\[\n]{0,60}+\)|\{[^{}\n]{0,20}+\}|\[t?[-+]?\d{0,4}\]){1,12}+"
_SHORT = r"(?=[^-+,\n]{1,80}+[-+,\n])"
_TERMS = (
    # In a size, the substeps and a time, every term counts.
    r"(?m)^[ \t]*+(?:size|integrate)\b(?:[^-+,\n]|[-+,]\s*+|\n\s*+(?=[-+]))*+|\[t[^\]]*+|"
    rf"(?P<run>(?:[-+,]\s*+{_SHORT}{_TERM}\s*+){{8,}}+)"
)
_LINES = (
    rf"(?m)^(?P<run>(?:\s*+(?!size|integrate|def)(?=\w.{{0,200}}\n)(?:[-+,=]*+{_TERM})++\n){{8,}}+)"
    r"|^(?:.+\n){1,10}"  # moves on quickly where no run starts
)
_FACTORS = r"(?m)^[ \t]*+(?:size|integrate)\b.*|(?P<run>(?:(?: ?\* ?| )\w{1,20}+){8,}+)"
_COMMENT = r"(?m)\\(?:label|tag)\*?\{[^{}\n]*\}|#.*|^[^\S\n]*+%.*"


@dataclass(frozen=True)
class Excerpt:
    """Of a statement that is cut short only the nesting counts: `n - 1` may have become `n`."""

    text: str
    is_cut_in_a_statement: bool = False


def excerpt_of(text: str) -> Excerpt | None:
    """None for a spec that is short enough to read whole."""
    if len(text) <= 2 * BUDGET:
        return None
    text = re.sub(_COMMENT, lambda comment: " " * len(comment[0]), text)
    text = re.sub(r"\n(\s*\n)", lambda blank: " " * len(blank[1]) + "\n", text)
    text = re.sub(_LINES, lambda found: _thinned(found, r"\n"), text)
    text = re.sub(
        _TERMS, lambda found: _thinned(found, r"[-+,](?=[^()\[\]{}]*+(?:[(\[{]|$))"), text
    )
    # Enough factors stay to pass the limit, if they are sums or matrices.
    text = re.sub(_FACTORS, lambda found: _thinned(found, r"(?<=\w)[ *]", kept=1_500), text)
    head = re.match(rf"(?:\s*+\S){{{BUDGET}}}\w*", text)
    if not head:
        return Excerpt(text)
    ends = [end.end() for end in re.finditer(r"[\w)\]}][^\S\n]*+\n(?=\s*+\w)", head[0])]
    if ends and len("".join(head[0][ends[-1] :].split())) < BUDGET // 2:
        return Excerpt(head[0][: ends[-1]])
    return Excerpt(_completed(head[0], text[head.end() :].partition("\n")[0]), True)


def _thinned(found: re.Match[str], separator: str, kept: int = 200) -> str:
    """A run, blanked between two separators that lie about `kept` characters from its ends."""
    run = found["run"] or ""
    if len(run) <= 2 * kept:
        return found[0]
    first = re.compile(separator).search(run, kept)
    last = re.compile(separator).search(run, len(run) - kept)
    if not (first and last and first.start() < last.start()):
        return found[0]
    return run[: first.start()].ljust(last.start()) + run[last.start() :]


def _completed(head: str, rest_of_line: str) -> str:
    """Ends a statement with its own last name, as the vector of `A A ... x`, and closes it."""
    head = head[:-100] + re.sub(r"(?s)(.*[-+*/^(\s])[\w\\].*", r"\1", head[-100:])
    closers = []
    for bracket in re.findall(r"[()\[\]{}]", head):
        if bracket in CLOSER:
            closers.append(CLOSER[bracket])
        elif closers:
            closers.pop()
    name = ["u", *re.findall(r"[^\W\d]\w*", rest_of_line[-100:])][-1]
    return f"{head} {name}{''.join(reversed(closers))}"
