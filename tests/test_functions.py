"""The table of built-in functions: a row is all that a function needs."""

import json
import os

from nsmgen.model import derivatives
from nsmgen.model.functions import FUNCTIONS


def test_the_checked_in_derivatives_are_what_sympy_derives():
    rows = [row for row in FUNCTIONS.values() if row.formula]
    derived = {derivatives.key_of(row): derivatives.derive(row) for row in rows}
    if os.environ.get("NSMGEN_UPDATE"):
        lines = [f"  {json.dumps(key)}: {json.dumps(trees)}" for key, trees in derived.items()]
        derivatives.DERIVED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    kept = json.loads(derivatives.DERIVED.read_text())
    assert kept and kept.items() <= derived.items()
