"""The kept LALR table is the grammar's, and reading a spec does not wait for lark."""

import json
import subprocess
import sys

from nsmgen.check.reading import read_model
from nsmgen.support.resources import read_spec
from nsmgen.syntax import table


def test_the_kept_table_is_for_this_grammar():
    kept = json.loads(table.KEPT.read_bytes())["grammar"]
    assert kept == table.GRAMMAR.read_text(encoding="utf-8"), "call nsmgen.syntax.table.keep()"


def test_a_fresh_table_reads_as_the_kept_one_does(monkeypatch):
    specs = [read_spec(name) for name in ("gamma_memory", "hybrid_oscillator", "narmax")]
    models, fresh = [read_model(*spec) for spec in specs], table.build()
    monkeypatch.setattr(table, "_table", lambda: fresh)
    assert [read_model(*spec) for spec in specs] == models


def test_reading_a_spec_imports_nothing_heavy():
    code = (
        "import sys; from nsmgen.check.reading import read_model; read_model('output y\\ny = 1'); "
        "assert not {'lark', 'numpy', 'sympy'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
