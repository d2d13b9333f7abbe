"""Each file in bad_specs/ is a spec followed by its exact messages, on lines that start `#>`.

After changing a message, run these tests with NSMGEN_UPDATE=1 and read the difference.
"""

import os
from pathlib import Path

import pytest

from nsmgen.check.reading import read_model
from nsmgen.support.errors import SpecError

FOLDER = Path(__file__).parent / "bad_specs"
MARK = "#>"


def messages(text, path):
    if path.parent.name == "warnings":
        warnings = read_model(text, path.name).warnings
        assert warnings
        return "\n\n".join(warning.render(text, path.name) for warning in warnings)
    with pytest.raises(SpecError) as caught:
        read_model(text, path.name)
    return str(caught.value)


@pytest.mark.parametrize(
    "path", sorted(FOLDER.glob("*/*.nsm")), ids=lambda path: f"{path.parent.name}/{path.stem}"
)
def test_message(path):
    stored = path.read_text(encoding="utf-8")
    spec = stored.partition(MARK)[0].rstrip("\n") + "\n\n"
    lines = messages(spec, path).split("\n")
    current = spec + "".join(f"{MARK} {line}".rstrip() + "\n" for line in lines)
    if os.environ.get("NSMGEN_UPDATE"):
        path.write_text(current, encoding="utf-8")
    else:
        assert current == stored
