"""The exceptions that a program may catch. `nsmgen` has them too."""

from nsmgen.support.errors import SpecError, SpecWarning, UserError

__all__ = ["SpecError", "SpecWarning", "UserError"]
