"""Any spec as a `torch.nn.Module`. Tensors go to a generated module and back without a copy."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from types import ModuleType
from typing import Any

import numpy as np

import nsmgen

try:
    import torch
    from torch import Tensor
    from torch.autograd import forward_ad
    from torch.fx.experimental.proxy_tensor import get_proxy_mode
except ModuleNotFoundError as error:
    error.add_note("nsmgen.torch needs PyTorch: install nsmgen with its extra `torch`")
    raise

DTYPES = {torch.float32: "float32", torch.float64: "float64"}
_unpack_dual: Callable[[Tensor], Any] = forward_ad.unpack_dual


@dataclass(frozen=True)
class _Spec:
    """What a layer keeps of its spec. It pickles, which a generated module does not."""

    name: str
    text: str
    settings: tuple[tuple[str, str], ...]


@lru_cache(maxsize=256)
def _generated(spec: _Spec, backend: str, dtype: str) -> ModuleType:
    settings = dict(spec.settings)
    # The spec's warnings were given when it was first read.
    with warnings.catch_warnings(action="ignore", category=nsmgen.SpecWarning):
        return nsmgen.loads(
            spec.text, backend=backend, dtype=dtype, settings=settings, name=spec.name
        )


class Layer(torch.nn.Module):
    """A recurrent layer from a spec: `y, state = layer(u, state=None, lengths=None)`.

    `spec` is a path, a name in the library, or a module from `nsmgen.load`, `nsmgen.loads` or
    `nsmgen build`. `u` is (batch, T, n_u) if `batch_first` and otherwise (T, batch, n_u), or
    (T, n_u) for one sequence. A state is (batch, n_state) or (n_state,) either way. `backend`
    computes CPU tensors; CUDA tensors go to the `cupy` back end.

    Each parameter is an attribute with the spec's name, `layer.W_xu`. A name that a layer has
    already, such as `type` or `training`, gets an underscore after it.
    """

    def __init__(
        self,
        spec: str | os.PathLike[str] | ModuleType,
        *,
        batch_first: bool,
        settings: Mapping[str, float | str] | None = None,
        backend: str = "auto",
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        if backend not in ("auto", "c", "numpy"):
            raise ValueError(f"backend is for CPU tensors: 'auto', 'c' or 'numpy', not {backend!r}")
        if not isinstance(spec, ModuleType):
            spec = nsmgen.load(spec, backend="numpy", settings=settings)
        elif settings:
            raise ValueError("a module has its settings already; give them to nsmgen.load")
        self._spec = _Spec(spec.NAME, spec.SOURCE, tuple(spec.SETTINGS.items()))
        self._bounds: dict[str, tuple[float, float]] = dict(spec.BOUNDS)
        self._starts = dict(spec.STARTS)  # in a module built from a fitted model, its values
        self._attributes: dict[str, str] = {}
        self.batch_first, self.backend = batch_first, backend
        self._set_sizes(spec)
        for name, shape in spec.PARAMS.items():
            attribute = name
            while hasattr(self, attribute) or (attribute != name and attribute in spec.PARAMS):
                attribute += "_"
            values = torch.empty(shape, device=device, dtype=dtype)
            self.register_parameter(attribute, torch.nn.Parameter(values))
            self._attributes[name] = attribute
        self.reset_parameters()

    def _set_sizes(self, module: ModuleType) -> None:
        self.input_size, self.output_size, self.state_size = (
            max((place.stop for place in side.values()), default=0)
            for side in (module.INPUTS, module.OUTPUTS, module.STATE)
        )

    def __setstate__(self, state: dict[str, object]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        # The release that pickled the layer may have stored less of the past.
        self._set_sizes(_generated(self._spec, "numpy", "float64"))

    @property
    def params(self) -> dict[str, Tensor]:
        """The parameters under the spec's own names."""
        return {name: getattr(self, attribute) for name, attribute in self._attributes.items()}

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """Written starts, and random values for the rest, which follow `torch.manual_seed`."""
        seed = int(torch.randint(2**31, (), device="cpu"))
        starts = _generated(self._spec, "numpy", "float64").init_params(seed) | self._starts
        for name, parameter in self.params.items():
            parameter.copy_(_to_tensor(np.array(starts[name], np.float64)))

    @torch.no_grad()
    def clamp_parameters(self) -> None:
        """Bring parameters back inside the spec's bounds. Call it after the optimiser's step."""
        for name, bounds in self._bounds.items():
            self.params[name].clamp_(*bounds)

    def extra_repr(self) -> str:
        settings = [f"{name}={value}" for name, value in self._spec.settings]
        return ", ".join([self._spec.name, *settings, f"batch_first={self.batch_first}"])

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def forward(
        self, u: Tensor, state: Tensor | None = None, lengths: Tensor | Sequence[int] | None = None
    ) -> tuple[Tensor, Tensor]:
        params = self.params
        u, state = self._checked(u, state, params)
        backend = "cupy" if u.is_cuda else self.backend
        module = _generated(self._spec, backend, DTYPES[u.dtype])
        counts = lengths.numpy(force=True) if isinstance(lengths, Tensor) else lengths
        call = _Call(module, u.device, None if counts is None else np.array(counts))
        swapped = u.dim() == 3 and not self.batch_first
        tensors = (u.transpose(0, 1) if swapped else u, state, *params.values())
        _refuse_unsupported_modes(tensors)
        if torch.is_grad_enabled() and any(t is not None and t.requires_grad for t in tensors):
            y, last = _Recurrence.apply(call, *tensors)  # type: ignore[no-untyped-call]
        else:
            y, last = call.evaluate(module.run, tensors)
        return y.transpose(0, 1) if swapped else y, last

    def _checked(
        self, u: Tensor, state: Tensor | None, params: Mapping[str, Tensor]
    ) -> tuple[Tensor, Tensor | None]:
        if not isinstance(u, Tensor):
            raise TypeError(f"u must be a tensor, not {type(u).__name__}; pad it, and give lengths")
        if not isinstance(state, Tensor | None):
            raise TypeError(f"state must be one tensor, not {type(state).__name__}")
        if u.dim() not in (2, 3) or u.shape[-1] != self.input_size:
            axes = "batch, T" if self.batch_first else "T, batch"
            raise ValueError(
                f"u has shape {tuple(u.shape)}, not ({axes}, {self.input_size}) "
                f"or (T, {self.input_size})"
            )
        first = next(iter(params.values()), u)
        if first.dtype not in DTYPES or first.device.type not in ("cpu", "cuda"):
            raise TypeError(
                "a layer computes in float32 or float64, on the CPU or with CUDA, "
                f"not in {first.dtype} on {first.device}"
            )
        if torch.is_autocast_enabled(first.device.type):
            u, state = u.to(first.dtype), None if state is None else state.to(first.dtype)
        for name, tensor in [("u", u), ("state", state), *params.items()]:
            if tensor is not None and (tensor.dtype, tensor.device) != (first.dtype, first.device):
                raise TypeError(
                    f"{name} is {tensor.dtype} on {tensor.device}, but the layer is "
                    f"{first.dtype} on {first.device}; convert one of them with .to()"
                )
        return u, state


@dataclass(frozen=True)
class _Call:
    """The part of a call that is not tensors."""

    module: ModuleType
    device: torch.device
    lengths: Any

    def evaluate(self, function: Callable[..., Any], tensors: Sequence[Tensor | None]) -> Any:
        """`run` or `vjp`, on `u`, the state and then the parameters."""
        with _on_device(self.device) as to_array:
            u, state, *values = (None if each is None else to_array(each) for each in tensors)
            params = dict(zip(self.module.PARAMS, values, strict=True))
            y, last, *rest = function(params, u, state, lengths=self.lengths)
            return _to_tensor(y), _to_tensor(last), *rest


class _Recurrence(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: _Call, *tensors: Tensor | None) -> tuple[Tensor, Tensor]:
        y, last, ctx.pullback = call.evaluate(call.module.vjp, tensors)
        ctx.call = call
        ctx.save_for_backward(*tensors)
        return y, last

    @staticmethod
    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def backward(ctx: Any, dy: Tensor, dlast: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise RuntimeError(
                "an nsmgen layer has first derivatives only, and create_graph=True asks for a "
                "second derivative"
            )
        _refuse_unsupported_modes((dy, dlast))
        call = ctx.call
        # The tape goes now, since a loss that is kept keeps ctx. A retained graph makes it again.
        pullback, ctx.pullback = ctx.pullback, None
        if pullback is None:
            pullback = ctx.pullback = call.evaluate(call.module.vjp, ctx.saved_tensors)[2]
        with _on_device(call.device) as to_array:
            _, needs_u, _, *needs = ctx.needs_input_grad
            wrt = [name for name, needed in zip(call.module.PARAMS, needs, strict=True) if needed]
            dparams, du, dstate = pullback(
                to_array(dy), to_array(dlast), wrt=wrt, wrt_input=needs_u
            )
            gradients = (None, du, dstate, *map(dparams.get, call.module.PARAMS))
            return tuple(
                _to_tensor(gradient) if needed else None
                for gradient, needed in zip(gradients, ctx.needs_input_grad, strict=True)
            )


def _refuse_unsupported_modes(tensors: Sequence[Tensor | None]) -> None:
    """These modes follow torch's own operations, and would take our result for a constant."""
    if torch.jit.is_tracing():  # type: ignore[attr-defined, no-untyped-call]
        mode = "torch.jit.trace"
    elif get_proxy_mode():
        mode = "tracing by torch.export or make_fx"
    elif torch._C._are_functorch_transforms_active():
        mode = "the transforms of torch.func, such as vmap, grad and jvp"
    elif any(t is not None and _unpack_dual(t).tangent is not None for t in tensors):
        mode = "forward-mode differentiation"
    else:
        return
    raise RuntimeError(
        f"an nsmgen layer does not support {mode}; it runs eagerly or under torch.compile, "
        "and has first derivatives in reverse mode"
    )


@contextmanager
def _on_device(device: torch.device) -> Iterator[Callable[[Tensor], Any]]:
    """Gives the function that views a tensor as an array, with CuPy on torch's own stream."""
    if device.type == "cpu":
        yield lambda tensor: tensor.numpy(force=True)
        return
    import cupy

    with (
        torch.cuda.device(device),
        cupy.cuda.Device(device.index),
        cupy.cuda.Stream.from_external(torch.cuda.current_stream(device)),
    ):
        yield lambda tensor: cupy.from_dlpack(tensor.detach())


def _to_tensor(array: Any) -> Tensor:
    if isinstance(array, np.ndarray | np.generic):
        return torch.from_numpy(np.asarray(array))
    return torch.utils.dlpack.from_dlpack(array)
