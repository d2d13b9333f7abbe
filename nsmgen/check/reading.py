"""A spec's text to a checked Model."""

from collections.abc import Mapping
from pathlib import PurePath

from nsmgen.check import check
from nsmgen.model.nodes import Model
from nsmgen.support.errors import Mistake, Span, SpecError, UserError
from nsmgen.support.resources import LARGEST_SPEC
from nsmgen.syntax import parse
from nsmgen.syntax.excerpt import Excerpt, excerpt_of
from nsmgen.syntax.scan import with_plain_line_ends


def read_model(
    text: str, file: str = "model.nsm", settings: Mapping[str, object] | None = None
) -> Model:
    """Raises SpecError for mistakes in the text, and UserError for a bad setting."""
    if len(text) > LARGEST_SPEC or len(text.encode(errors="replace")) > LARGEST_SPEC:
        hint = "subscripts and ranges say in one equation what is alike in many"
        mistake = Mistake("the spec is larger than 1 MB, which is the limit", Span(0, 0), hint)
        raise SpecError([mistake], text[:200], file)
    text, name, settings = with_plain_line_ends(text), PurePath(file).stem, settings or {}
    if excerpt := excerpt_of(text):
        _refuse_if_past_a_limit(excerpt, text, file, settings)
    return check(parse(text), name, file, settings)


def _refuse_if_past_a_limit(
    excerpt: Excerpt, text: str, file: str, settings: Mapping[str, object]
) -> None:
    """An excerpt's other mistakes mean nothing, since so much is left out of it."""
    try:
        check(parse(excerpt.text), "", file, settings)
    except SpecError as error:
        limits = ("nesting",) if excerpt.is_cut_in_a_statement else ("nesting", "amount")
        if found := [mistake for mistake in error.mistakes if mistake.limit in limits]:
            raise SpecError(found, text, file) from None
    except UserError:
        pass
