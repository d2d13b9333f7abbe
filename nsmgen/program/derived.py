"""From a forward program, with its markers, to the three programs that back ends print."""

from collections.abc import Collection

from nsmgen.program.adjoint import adjoint
from nsmgen.program.markers import unmarked
from nsmgen.program.nodes import Array, Block, Programs
from nsmgen.program.tangent import tangent


def programs_of(marked: Block, overwritten: Collection[Array] = ()) -> Programs:
    return Programs(unmarked(marked), adjoint(marked, overwritten), tangent(marked), marked)
