"""A fitted model: a module with its parameters, any scaling, and the report of the fit."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from nsmgen.api import load
from nsmgen.data.frames import real_array
from nsmgen.model.nodes import Model
from nsmgen.support.errors import SpecWarning, UserError
from nsmgen.training.methods import simulation
from nsmgen.training.problem.interface import (
    Floats,
    Module,
    Params,
    Recipe,
    floats,
    initial_params,
    measuring_columns,
    width,
)
from nsmgen.training.problem.labels import spacing_of
from nsmgen.training.problem.losses import Loss
from nsmgen.training.problem.modes import Mode
from nsmgen.training.problem.options import check_choice, check_count
from nsmgen.training.problem.records import Record, as_array, as_record, with_measuring_inputs
from nsmgen.training.problem.scaling import Affine, Scaling
from nsmgen.training.problem.timing import timing_notes
from nsmgen.training.results.archive import Archive, File, is_saved_model, reading
from nsmgen.training.results.layouts import LAYOUT, carried_over, saved_layout
from nsmgen.training.results.report import Report


@dataclass(frozen=True, eq=False)
class FittedModel:
    """Its methods take and give the data's own units, whatever the scaling."""

    module: Module = field(repr=False)
    params: Params
    scaling: Scaling | None = field(default=None, repr=False)
    report: Report | None = field(default=None, repr=False)
    weight: Mapping[str, float] = field(default_factory=dict, repr=False)

    @property
    def units(self) -> Scaling:
        return self.scaling or Scaling.identity(self.module)

    def run(self, u: Any, state: Any = None, *, lengths: Any = None) -> tuple[Floats, Floats]:
        """`(y, state)`, as the module's `run`. Measuring inputs that `u` leaves out are NaN."""
        module, units = self.module, self.units
        spacing, u, n_u = spacing_of(module, u), as_array(module, u, "u"), width(module.INPUTS)
        self._warn_of_timing(Record(u, u, spacing=spacing))
        n_given = n_u - len(measuring_columns(module)[0])
        if u.ndim == 1 and 1 in (n_u, n_given):
            u = u[:, None]
        if u.ndim > 1 and u.shape[-1] == n_given < n_u:
            u = with_measuring_inputs(module, u)
        of_state = units.state(module)
        # Arguments of a wrong width go on as they are, for the module to refuse.
        if self.scaling and u.shape[-1:] == (n_u,):
            u = units.u.standardise(u)
        if self.scaling and np.shape(state)[-1:] == of_state.mean.shape:
            state = of_state.standardise(real_array(state))
        y, state = map(floats, module.run(self.params, u, state, lengths=lengths))
        y = units.y.restore(y)
        if lengths is not None:
            y[np.arange(y.shape[-2]) >= np.asarray(lengths)[..., None]] = 0
        return y, of_state.restore(state)

    def estimate_state(self, u: Any, y: Any) -> Floats:
        """The state from which `run` on this stretch of `u` comes closest to `y`."""
        record = self.units.standardise(as_record(self.module, u, y))
        self._warn_of_timing(record)
        state = simulation.estimate_state(
            Mode.of(self.module, None), self.params, record, self._loss
        )
        return self.units.state(self.module).restore(state)

    def simulate(self, u: Any, y: Any = None, *, warmup: int = 0, predict: bool = False) -> Floats:
        """The outputs for one record, as the `run` command computes them."""
        return self.simulate_record(as_record(self.module, u, y), warmup, predict)

    def simulate_record(self, record: Record, warmup: int, predict: bool) -> Floats:
        check_count("warmup", warmup, 0)
        if warmup and warmup >= len(record):
            raise UserError(f"a warm-up of {warmup} leaves none of the {len(record)} rows")
        self._warn_of_timing(record)
        record = self.units.standardise(record)
        y = simulation.simulate(self.module, self.params, record, self._loss, warmup, predict)
        return self.units.y.restore(y)

    def _warn_of_timing(self, record: Record) -> None:
        for note in timing_notes(self.module, [record]):
            warnings.warn(note, stacklevel=3)

    @property
    def _loss(self) -> Loss:
        return Loss.of(self.module, "squared", self.weight)

    def with_settings(self, settings: Mapping[str, object] | None) -> FittedModel:
        """A setting of a parameter replaces its fitted value."""
        if not settings:
            return self
        module = Recipe.of(self.module).with_settings(settings).module()
        faces = [(m.PARAMS, m.INPUTS, m.OUTPUTS) for m in (module, self.module)]
        if faces[0] != faces[1]:
            raise UserError(
                f"setting {', '.join(settings)} changes the shapes in a fitted model; "
                "fit the spec with that setting instead"
            )
        named = {*settings, *dict(module.SETTINGS.items() - self.module.SETTINGS.items())}
        starts = {name: each for name, each in initial_params(module).items() if name in named}
        return replace(self, module=module, params=self.params | starts, report=None)

    def to_model(self) -> Model:
        """The Model that starts at the fitted values, with any scaling folded in."""
        from nsmgen.check.reading import read_model
        from nsmgen.model.text import spec_text
        from nsmgen.rewrite.scaling import Units, fold_scaling

        model = Recipe.of(self.module).model()
        if self.scaling:
            units = {
                name: Units(tuple(each.mean.tolist()), tuple(each.scale.tolist()))
                for name, each in self.scaling.by_signal(self.module).items()
            }
            # Printed and read again, so that the module's SOURCE is a spec of what it computes.
            model = read_model(spec_text(fold_scaling(model, units)), f"{model.name}.nsm")
        parameters = tuple(
            replace(each, start=tuple(self.params[each.name].ravel().tolist()))
            for each in model.parameters
        )
        return replace(model, parameters=parameters, warnings=())

    def save(self, path: File) -> None:
        """Replaces the file in one step, so a failure leaves the earlier one whole."""
        self.to_archive().write(path)

    def __reduce__(self) -> tuple[Any, ...]:
        return pickled(FittedModel, self.to_archive(), self.module)

    def to_archive(self) -> Archive:
        recipe = Recipe.of(self.module)
        header = {
            "name": recipe.name,
            "source": recipe.source,
            "settings": dict(recipe.settings),
            "layout": LAYOUT,
            "scaled": bool(self.scaling),
            "weight": {name: float(share) for name, share in self.weight.items()},
            "report": self.report and asdict(self.report),
        }
        arrays = {f"params/{name}": np.asarray(each, float) for name, each in self.params.items()}
        if self.scaling:
            for side, affine in (("u", self.scaling.u), ("y", self.scaling.y)):
                arrays |= {f"{side}/mean": affine.mean, f"{side}/scale": affine.scale}
        return Archive(header, arrays)

    @staticmethod
    def from_archive(archive: Archive, backend: str, dtype: Any) -> FittedModel:
        header = archive.header
        recipe = Recipe(header["source"], header["name"], (), backend, dtype)
        module = recipe.with_settings(header["settings"]).module()
        params = {name: archive.array(f"params/{name}", s) for name, s in module.PARAMS.items()}

        def affine(side: str, slices: Mapping[str, slice]) -> Affine:
            shape = (width(slices),)
            return Affine(*(archive.array(f"{side}/{part}", shape) for part in ("mean", "scale")))

        scaling = None
        if header["scaled"]:
            scaling = Scaling(affine("u", module.INPUTS), affine("y", module.OUTPUTS))
        report = header["report"] and Report.from_dict(header["report"])
        if report and (saved := report.initial_states):
            mode = Mode.of(module, None)
            if (layout := saved_layout(header, mode)) != module.STATE:
                states = [carried_over(floats(each), layout, mode, params)[0] for each in saved]
                report = replace(report, initial_states=[each.tolist() for each in states])
        return FittedModel(module, params, scaling, report, dict(header["weight"]))


def pickled(kind: type, archive: Archive, module: Module) -> tuple[Any, ...]:
    """A generated module cannot be pickled, so a pickle holds what `save` would write."""
    backend = "auto" if module.BACKEND == "c" else module.BACKEND  # its reader may have no compiler
    return unpickle, (kind, archive.header, dict(archive.arrays), backend, module.DTYPE.name)


def unpickle(kind: Any, header: dict[str, Any], arrays: Params, backend: str, dtype: str) -> Any:
    """Users' pickles name this function and `kind`, so both must stay where they are."""
    with warnings.catch_warnings(action="ignore", category=SpecWarning):
        return kind.from_archive(Archive(header, arrays), backend, dtype)


def load_model(path: File, *, backend: str = "auto", dtype: Any = "float64") -> FittedModel:
    """The model in a file that `FittedModel.save` or `Tracker.save` wrote."""
    with reading(path) as archive:
        return FittedModel.from_archive(archive, backend, dtype)


def open_model(
    source: Any, settings: Mapping[str, object] | None = None, backend: str = "auto", seed: int = 0
) -> tuple[FittedModel, bool]:
    """A model for a fitted model, a module, or the path or name of either; and whether its
    parameters are fitted ones, as opposed to the spec's starts."""
    if isinstance(source, str | os.PathLike):
        if is_saved_model(source):
            source = load_model(source, backend=backend)
        else:
            source, settings = load(source, backend=backend, settings=settings), None
    if isinstance(source, FittedModel):
        return source.with_settings(settings), True
    if not hasattr(source, "PARAMS"):
        raise UserError(f"expected a module, a fitted model or a spec, not {type(source).__name__}")
    module = Recipe.of(source).with_settings(settings).module() if settings else source
    return FittedModel(module, initial_params(module, seed)), False


def with_start(model: FittedModel, start: Mapping[str, Any]) -> FittedModel:
    """The model with some parameters replaced. A number fills an array."""
    params = dict(model.params)
    for name, given in start.items():
        check_choice("parameter", name, params)
        value, shape = floats(given), params[name].shape
        low, high = model.module.BOUNDS.get(name, (-np.inf, np.inf))
        if value.shape not in ((), shape):
            raise UserError(f"the start of {name} has the shape {value.shape}, and not {shape}")
        if not (np.isfinite(value) & (low <= value) & (value <= high)).all():
            raise UserError(f"the start of {name} must be finite and lie in [{low:g}, {high:g}]")
        params[name] = np.full(shape, value)
    return replace(model, params=params)
