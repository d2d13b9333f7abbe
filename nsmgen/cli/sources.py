"""From a command's SPEC or SPEC_OR_MODEL argument to a checked Model."""

from collections.abc import Mapping

from nsmgen.check.reading import read_model
from nsmgen.cli import report
from nsmgen.model.nodes import Model
from nsmgen.support.errors import UserError
from nsmgen.support.resources import read_spec
from nsmgen.training import is_saved_model, load_model


def read_checked(spec: str, settings: Mapping[str, str]) -> Model:
    """A spec's Model. Its warnings go to standard error."""
    if is_saved_model(spec):
        raise UserError(f"{spec} is a fitted model, and this command takes a spec")
    text, file = read_spec(spec)
    model = read_model(text, file, dict(settings))
    for warning in model.warnings:
        report("warning", warning.render(model.source, file))
    return model


def read_spec_or_fitted(source: str, settings: Mapping[str, str]) -> Model:
    """A fitted model comes with its values as starts, and with its scaling in its equations."""
    if not is_saved_model(source):
        return read_checked(source, settings)
    return load_model(source, backend="numpy").with_settings(settings).to_model()
