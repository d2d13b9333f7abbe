"""Identifiers for generated code: the user's own names wherever the target language allows."""

import unicodedata
from collections.abc import Callable

from nsmgen.model.whole import Whole
from nsmgen.program.nodes import Array

PREFIXES = {"": "", "adjoint": "d", "tangent": "tan_"}


class Names:
    """Gives each array and index a distinct identifier, the same one every time it is asked.

    `is_free` says whether the language and the templates leave a name to the user. One that they
    do not, or that is taken, gets trailing underscores.
    """

    def __init__(self, is_free: Callable[[str], bool], ascii_only: bool = False) -> None:
        self._is_free, self._ascii_only = is_free, ascii_only
        self._given: dict[object, str] = {}
        self._taken: set[str] = set()

    def array(self, array: Array) -> str:
        return self.claim((array.name, array.derivative), PREFIXES[array.derivative] + array.name)

    def index(self, index: str) -> str:
        return self.claim(index, index)

    def whole(self, whole: Whole, added_to: str = "") -> str:
        """An expression in indices, or a variable of the template's plus that expression."""
        renamed = whole.substitute({i: Whole.of(self.index(i)) for i in sorted(whole.names)})
        return str(renamed + Whole.of(added_to or 0))

    def claim(self, key: object, wanted: str) -> str:
        if key not in self._given:
            # Python reads identifiers in this normal form, in which two spellings can be one.
            name = "".join(map(self._spell, unicodedata.normalize("NFKC", wanted)))
            while name in self._taken or not self._is_free(name):
                name += "_"
            self._taken.add(name)
            self._given[key] = name
        return self._given[key]

    def _spell(self, letter: str) -> str:
        legal = f"a{letter}".isidentifier() and (letter.isascii() or not self._ascii_only)
        return letter if legal else f"u{ord(letter):04x}"


def c_names() -> Names:
    """Names for C and CUDA, where headers and compilers claim more words than anyone can list.

    Every identifier ends in an underscore, which none of theirs and none in our templates does.
    """
    return Names(lambda name: name.endswith("_"), ascii_only=True)
