"""From a command's SPEC or SPEC_OR_MODEL argument to a checked Model."""

from collections.abc import Mapping
from pathlib import Path

from nsmgen.cli import report
from nsmgen.errors import UserError
from nsmgen.frontend import read_model
from nsmgen.model import Model
from nsmgen.resources import read_spec


def is_fitted(source: str) -> bool:
    return Path(source).suffix.lower() == ".npz"


def read_checked(spec: str, settings: Mapping[str, str]) -> Model:
    """A spec's Model. Its warnings go to standard error."""
    if is_fitted(spec):
        raise UserError(f"{spec} is a fitted model, and this command takes a spec")
    text, file = read_spec(spec)
    model = read_model(text, file, dict(settings))
    for warning in model.warnings:
        report("warning", warning.render(model.source, file))
    return model


def read_spec_or_fitted(source: str, settings: Mapping[str, str]) -> Model:
    """A fitted model comes with its values as starts, and with its scaling in its equations."""
    if not is_fitted(source):
        return read_checked(source, settings)
    from nsmgen.training import load_model  # SciPy takes half a second to import

    return load_model(source).with_settings(settings).to_model()
