"""The C or CUDA definitions of the functions that some programs call, from the table's rows."""

from collections.abc import Collection
from dataclasses import dataclass

from nsmgen.backends.cfamily.scalar import c_function
from nsmgen.model.functions import FUNCTIONS, Function

_ROWS = FUNCTIONS | {
    "times": Function(2, "", "a == 0 || b == 0 ? 0 : a * b"),
    "regular": Function(2, "", "fabs{f}(a) < NSM_INF || !(fabs{f}(b) < NSM_INF) ? a : 0"),
}


@dataclass(frozen=True)
class Definition:
    name: str
    arguments: str  # a letter each
    body: str

    @property
    def signature(self) -> str:
        return f"real {self.name}({', '.join(f'real {each}' for each in self.arguments)})"

    @property
    def library_name(self) -> str | None:
        """The C library's function, if the body is no more than a call to it."""
        name = self.body.removesuffix(f"({', '.join(self.arguments)})")
        return name if name.isidentifier() else None


def definitions(called: Collection[str], dtype: str, cuda: bool = False) -> dict[str, Definition]:
    suffix = "f" if dtype == "float32" else ""
    return {
        name: Definition(
            c_function(name), "abc"[: row.arity], ((cuda and row.cuda) or row.c).format(f=suffix)
        )
        for name, row in _ROWS.items()
        if row.c and name in called
    }
