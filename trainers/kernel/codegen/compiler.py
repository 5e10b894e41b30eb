"""Traces the entry points, and compiles them with LLVM."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import llvmlite.binding as llvm
from llvmlite import ir

from ..records import Epoch, Job, Logits
from .control_flow import define_function
from .entry_points import compute_logits, train_epoch
from .values import INT32, POINTER, Pointer, call_intrinsic, trace

_FLUSH_DENORMAL_BITS = 0x8040
"""The flush-to-zero and denormals-are-zero flags of x86's MXCSR register."""


def compile_kernel(machine: llvm.TargetMachine, lane_count: int) -> bytes:
    """Return the object file. It is not safe to call from two threads at once."""
    module = ir.Module()
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    trace.lane_count, trace.subroutines = lane_count, {}
    for function, record_type in ((train_epoch, Epoch), (compute_logits, Logits)):
        define_function(module, function.__name__, [POINTER, POINTER], partial(_trace_entry, function, record_type))
    trace.subroutines = {}
    parsed_module = llvm.parse_assembly(str(module))
    parsed_module.verify()
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.loop_vectorization = options.slp_vectorization = options.loop_unrolling = False  # the source does both
    pass_builder = llvm.create_pass_builder(machine, options)
    pass_builder.getModulePassManager().run(parsed_module, pass_builder)
    return machine.emit_object(parsed_module)


def _trace_entry(function: Callable[..., None], record_type: type, job: ir.Value, arguments: ir.Value) -> None:
    with _flush_denormals():
        function(Pointer(job, Job), Pointer(arguments, record_type))


@contextmanager
def _flush_denormals() -> Iterator[None]:
    """Treat denormals as zero on x86, where they are slow. The moments of a weight without gradient decay into them."""
    builder = trace.builder
    if not builder.module.triple.startswith("x86_64"):
        yield
        return
    saved, modified = builder.alloca(INT32), builder.alloca(INT32)
    call_intrinsic("llvm.x86.sse.stmxcsr", ir.VoidType(), saved)
    builder.store(builder.or_(builder.load(saved, typ=INT32), INT32(_FLUSH_DENORMAL_BITS)), modified)
    call_intrinsic("llvm.x86.sse.ldmxcsr", ir.VoidType(), modified)
    yield
    call_intrinsic("llvm.x86.sse.ldmxcsr", ir.VoidType(), saved)
