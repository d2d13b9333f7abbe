"""A spec's text to a checked Model."""

from collections.abc import Mapping
from pathlib import PurePath

from nsmgen.check import check
from nsmgen.model.nodes import Model
from nsmgen.support.errors import Mistake, Span, SpecError
from nsmgen.support.resources import LARGEST_SPEC
from nsmgen.syntax import parse


def read_model(
    text: str, file: str = "model.nsm", settings: Mapping[str, object] | None = None
) -> Model:
    """Raises SpecError for mistakes in the text, and UserError for a bad setting."""
    if len(text) > LARGEST_SPEC or len(text.encode(errors="replace")) > LARGEST_SPEC:
        hint = "subscripts and ranges say in one equation what is alike in many"
        mistake = Mistake("the spec is larger than 1 MB, which is the limit", Span(0, 0), hint)
        raise SpecError([mistake], text[:200], file)
    text = text.removeprefix("\ufeff").replace("\r\n", "\n")
    text = text.translate(dict.fromkeys(map(ord, "\r\x85\u2028\u2029"), "\n"))
    return check(parse(text), PurePath(file).stem, file, settings or {})
