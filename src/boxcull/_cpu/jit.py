"""How kernels are compiled and called. All Numba options, and all use of its internals, are here.

There is no fast-math anywhere: a reordered or fused operation could change which box survives.
"""

import gc
import os
import pickle
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, ClassVar, TypeAlias, TypeVar, cast
from weakref import WeakSet

import numba
from numba.core import serialize, types
from numba.core.caching import NullCache
from numba.core.codegen import JITCPUCodegen
from numba.core.compiler import CompileResult
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher, cpu_target
from numba.extending import overload
from numpy.typing import NDArray

from boxcull._cpu import disk_cache, target

Array: TypeAlias = NDArray[Any]
Function = TypeVar("Function", bound=Callable[..., Any])

if numba.config.DISABLE_JIT:
    raise RuntimeError("boxcull's SIMD kernels must be compiled; unset NUMBA_DISABLE_JIT")

# NumPy's error model divides as IEEE does, with no test for zero. Kernels allocate nothing, so they
# need no reference counts (`_nrt`), and only Python's entry points need wrappers.
_KERNEL: dict[str, Any] = {
    "error_model": "numpy",
    "_nrt": False,
    "no_cfunc_wrapper": True,
    "no_rewrites": True,
}
_STEP = _KERNEL | {"no_cpython_wrapper": True, "forceinline": False}  # Else it is inherited.
_INLINED = _STEP | {"forceinline": True}


class _Codegen(JITCPUCodegen):
    """Numba's, for our instruction-set level. Other users of Numba keep their own."""

    def _get_host_cpu_name(self) -> str:
        return target.level()

    def _get_host_cpu_features(self) -> str:
        # Gathers are slower than scalar loads on most processors.
        return "+prefer-no-gather,+prefer-no-scatter,-prefer-256-bit" * (
            target.vector_bits() == 512
        )


class _StepCodegen(_Codegen):
    """A kernel links in its steps' IR, so their own machine code is never run."""

    def _customize_tm_options(self, options: dict[str, Any]) -> None:
        super()._customize_tm_options(options)
        options["opt"] = 0


def _target(codegen: _Codegen) -> Any:
    context = cpu_target.target_context.subtarget(_internal_codegen=codegen)
    return SimpleNamespace(
        options=cpu_target.options, typing_context=cpu_target.typing_context, target_context=context
    )


class _Dispatcher(CPUDispatcher):
    targetdescr = _target(_StepCodegen("boxcull steps"))

    def __init__(self, function: Callable[..., Any], **options: Any) -> None:
        super().__init__(function, targetoptions=options | {"nopython": True})


def step(function: Function) -> Function:
    """Compile a part of a kernel."""
    return cast(Function, _Dispatcher(function, **_STEP))


def inlined(function: Function) -> Function:
    """Compile a piece of an inner loop."""
    return cast(Function, _Dispatcher(function, **_INLINED))


def implements(generic: Callable[..., Any], kind: type) -> Callable[[Function], Function]:
    """Make a function the body of `generic` where the first argument is the named tuple `kind`.

    The choice is made while compiling, so a call compiles only the shape and rule that it uses.
    """
    disk_cache.source_digest(kind.__module__)

    def register(function: Function) -> Function:
        @overload(generic, jit_options=_INLINED, strict=False)
        def choose(first: Any, *_: Any) -> Function | None:
            return function if first.instance_class is kind else None

        return function

    return register


class Kernel(_Dispatcher):
    """A function that Python calls: compiled on first use, cached on disk, run without the GIL.

    Its arrays must be C-contiguous, unless it is `strided`.
    """

    targetdescr = _target(_Codegen("boxcull"))
    instances: ClassVar[WeakSet["Kernel"]] = WeakSet()

    def __init__(
        self, function: Callable[..., Any], *, strided: bool = False, nogil: bool = True
    ) -> None:
        super().__init__(function, **_KERNEL, nogil=nogil)
        self._cache, self._layout = _Cache(function), "A" if strided else "C"
        self.instances.add(self)

    def compile(self, signature: Any) -> Any:
        """With the garbage collector paused, which would take a tenth of the time."""
        with global_compiler_lock:
            was_enabled = gc.isenabled()
            gc.disable()
            try:
                return super().compile(signature)
            finally:
                if was_enabled:
                    gc.enable()

    def typeof_pyval(self, value: Any) -> types.Type:
        return self._plain(super().typeof_pyval(value))

    def entry_point(self, *examples: Any) -> Callable[..., Any]:
        """The compiled function for arguments of these types, which it will not check again.

        It saves about a microsecond a call, so it is for the few kernels behind the smallest calls.
        """
        return self.compile(tuple(map(self.typeof_pyval, examples)))

    def _plain(self, given: types.Type) -> types.Type:
        """Drop the read-only and unaligned marks from array types, so one variant serves all."""
        if isinstance(given, types.Array):
            if self._layout not in ("A", given.layout):
                raise TypeError(f"{self.__name__} takes C-contiguous arrays, not {given}")
            return types.Array(given.dtype, given.ndim, self._layout)
        if isinstance(given, types.BaseTuple):
            kind = getattr(given, "instance_class", None)
            return types.BaseTuple.from_types(list(map(self._plain, given)), kind)
        return given


class _Cache(NullCache):
    """Connects a dispatcher to `disk_cache`."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        disk_cache.source_digest(function.__module__)

    def load_overload(self, signature: Any, context: Any) -> Any:
        parts = disk_cache.load(self._name(signature, context))
        return parts and CompileResult._rebuild(context, *pickle.loads(parts))

    def save_overload(self, signature: Any, compiled: Any) -> None:
        name = self._name(signature, compiled.target_context)
        disk_cache.save(name, serialize.dumps(compiled._reduce()))

    def _name(self, signature: Any, context: Any) -> str:
        modules = {self._function.__module__, *_defining_modules(signature)}
        machine = context.codegen().magic_tuple()
        identity = signature, machine, numba.__version__, numba.config.BOUNDSCHECK
        return disk_cache.entry_name(self._function.__name__, modules, repr(identity))


def _defining_modules(signature: Any) -> set[str]:
    """A named tuple's module holds the code that `implements` chooses for it."""
    tuples = [given for given in signature if isinstance(given, types.BaseTuple)]
    named = {t.instance_class.__module__ for t in tuples if isinstance(t, types.BaseNamedTuple)}
    return named.union(*map(_defining_modules, tuples))


# A child forked while another thread compiles would wait for that thread's lock for ever.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )
