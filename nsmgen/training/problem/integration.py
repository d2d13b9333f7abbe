"""Whether an integrator's step is short enough: a module comes in, and its twin with twice the
substeps goes out."""

from __future__ import annotations

import re
import warnings
from dataclasses import replace
from functools import lru_cache

from nsmgen.support.errors import SpecError, SpecWarning
from nsmgen.support.source_cache import cached_source
from nsmgen.training.problem.interface import Module, Recipe


def may_integrate(module: Module) -> bool:
    """Spares most fits the reading of their spec."""
    return bool(re.search(r"^[^#\n]*\bintegrate\b", module.SOURCE, re.MULTILINE))


def stability_advice(module: Module) -> str:
    return may_integrate(module) * (
        ". If the differential equations themselves are stable there, the integrator's step is "
        "too long for them: give `integrate` more substeps"
    )


def finer(module: Module) -> tuple[Module, int] | None:
    """The twin and its substeps. None if nothing is integrated, or a limit forbids the twin."""
    return _finer(Recipe.of(module)) if may_integrate(module) else None


@lru_cache(maxsize=64)
def _finer(recipe: Recipe) -> tuple[Module, int] | None:
    text, counts = cached_source(repr(("finer", recipe)), lambda: _finer_spec(recipe))
    if not text:
        return None
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", SpecWarning)  # the user has seen them
        try:
            return replace(recipe, source=text, settings=()).module(), int(counts[0])
        except SpecError:  # the twin is past a limit on size, which must not cost the user a fit
            return None


def _finer_spec(recipe: Recipe) -> tuple[str, list[str]]:
    from nsmgen.check.integration import MOST_SUBSTEPS
    from nsmgen.model.text import spec_text
    from nsmgen.model.whole import Whole

    model = recipe.model()
    if not (model.integration and any(each.differential for each in model.equations)):
        return "", []
    now = model.integration.substeps.value(model.size_values)
    if now == (substeps := min(2 * now, MOST_SUBSTEPS)):
        return "", []
    integration = replace(model.integration, substeps=Whole.of(substeps))
    return spec_text(replace(model, integration=integration)), [str(substeps)]
