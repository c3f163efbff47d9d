"""How kernels are compiled, cached on disk and called. All Numba options live here.

There is no fast-math anywhere: a reordered or fused operation could change a box's fate.
"""

import os
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar, cast

import numba
from numba.core import types
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import overload
from numpy.typing import NDArray

from boxcull._cpu.disk_cache import cached_jit

Array: TypeAlias = NDArray[Any]
Function = TypeVar("Function", bound=Callable[..., Any])


class _LinkOnlyLibrary(JITCodeLibrary):
    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _LinkOnlyCompiler(Compiler):
    """Lowers a step to LLVM IR and stops there, until a kernel links it in.

    Numba would optimise and assemble each step by itself, and again inside each of its callers.
    Doing that once takes a quarter off the first call.
    """

    def define_pipelines(self) -> Any:
        context = self.state.targetctx
        self.state.library = _LinkOnlyLibrary(context.codegen(), "step")
        # Numba files a function under its entry point; any built-in method of its own will do.
        self.state.targetctx = context.subtarget(get_executable=lambda *_: [].copy)
        return super().define_pipelines()


class _KernelLibrary(JITCodeLibrary):
    def _optimize_final_module(self) -> None:
        passes, builder = self._codegen._module_pass_manager(opt=2)
        passes.run(self._final_module, builder)


class _KernelCompiler(Compiler):
    """Optimises once, at the level that is as quick to run and quicker to compile.

    Numba's first of two rounds is for reference counts, and kernels have none.
    """

    def define_pipelines(self) -> Any:
        self.state.library = _KernelLibrary(self.state.targetctx.codegen(), "kernel")
        self.state.library.enable_object_caching()
        return super().define_pipelines()


# NumPy's error model divides as IEEE does, with no test for zero. Kernels allocate nothing, so they
# need no reference counts (`_nrt`), and only Python's entry points need wrappers.
_OPTIONS: dict[str, Any] = {
    "error_model": "numpy",
    "_nrt": False,
    "no_cfunc_wrapper": True,
    "no_rewrites": True,
}
_KERNEL = _OPTIONS | {"pipeline_class": _KernelCompiler}
_STEP = _OPTIONS | {"no_cpython_wrapper": True, "pipeline_class": _LinkOnlyCompiler}
_INLINED = _STEP | {"forceinline": True}


def step(function: Function) -> Function:
    """Compile a part of a kernel."""
    return cast(Function, numba.njit(**_STEP)(function))


def inlined(function: Function) -> Function:
    """Compile a piece of an inner loop."""
    return cast(Function, numba.njit(**_INLINED)(function))


def implements(generic: Callable[..., Any], kind: type) -> Callable[[Function], Function]:
    """Make a function the body of `generic` where the first argument is the named tuple `kind`.

    The choice is made while compiling, so a call compiles only the shape and rule that it uses.
    """

    def register(function: Function) -> Function:
        @overload(generic, jit_options=_INLINED, strict=False)
        def choose(first: Any, *_: Any) -> Function | None:
            return function if first.instance_class is kind else None

        return function

    return register


class Kernel:
    """A function that Python calls: compiled on first use, cached on disk, run without the GIL.

    Numba's own dispatch takes longer than a small call does, so the caller names the variant: any
    key that settles the types of all the arguments. Arrays must be C-contiguous, unless `strided`.
    """

    def __init__(
        self, function: Callable[..., Any], *, strided: bool = False, nogil: bool = True
    ) -> None:
        self._function = function
        self._options = _KERNEL | {"nogil": nogil}
        self._layout = "A" if strided else "C"
        self._entry_points: dict[object, Callable[..., Any]] = {}
        self._compiled: dict[tuple[types.Type, ...], Any] = {}

    def __call__(self, variant: object, *arguments: Any) -> Any:
        entry_point = self._entry_points.get(variant) or self.entry_point(variant, *arguments)
        return entry_point(*arguments)

    def entry_point(self, variant: object, *examples: Any) -> Callable[..., Any]:
        """The compiled function for arguments of these types. It checks none of them."""
        if variant not in self._entry_points:
            signature = tuple(_plain_type(numba.typeof(a), self._layout) for a in examples)
            self._entry_points[variant] = self._compile(signature)
        return self._entry_points[variant]

    def _compile(self, signature: tuple[types.Type, ...]) -> Any:
        with global_compiler_lock:
            if signature not in self._compiled:
                self._compiled[signature] = cached_jit(self._function, signature, **self._options)
            return self._compiled[signature].compile(signature)


def _plain_type(given: types.Type, layout: str) -> types.Type:
    """Drop the read-only and unaligned marks from array types, so one variant serves them all."""
    if isinstance(given, types.Array):
        return types.Array(given.dtype, given.ndim, layout)
    if isinstance(given, types.BaseNamedTuple):
        return types.BaseTuple.from_types(
            [_plain_type(t, layout) for t in given], given.instance_class
        )
    return given


# A child forked while another thread compiles would wait for that thread's lock for ever.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )
