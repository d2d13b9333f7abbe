"""What the readers of single constructs need of the reader of expressions, which calls them."""

from collections.abc import Sequence
from typing import Protocol

from nsmgen.check.indices import Indices
from nsmgen.check.scope import Scope
from nsmgen.check.values import Value
from nsmgen.syntax import tree


class Reader(Protocol):
    @property
    def scope(self) -> Scope: ...
    @property
    def indices(self) -> Indices: ...
    @property
    def place(self) -> str: ...
    def value(self, node: tree.Node) -> Value: ...
    def values(self, nodes: Sequence[tree.Node]) -> list[Value]: ...
    def check_count(self, node: tree.Name, arity: int, signature: str) -> None: ...
