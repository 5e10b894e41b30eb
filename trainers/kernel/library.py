"""Loads the kernel's machine code, which is compiled once for each CPU model and version of the source."""

from __future__ import annotations

import contextlib
import ctypes
import fcntl
import hashlib
import os
import tempfile
import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import NamedTuple

import llvmlite
import llvmlite.binding as llvm

_PACKAGE_DIRECTORY = Path(__file__).parent
_SHARED_SOURCE_NAMES = ("counter_random.py", "inputs.py")
_CHECKSUM_SIZE = hashlib.sha256().digest_size
_compilation_lock = threading.Lock()


class Target(NamedTuple):
    """A CPU model, as LLVM names it, and the number of float32 lanes in the kernel's vectors."""

    triple: str
    cpu_name: str
    features: str
    lane_count: int

    def create_machine(self) -> llvm.TargetMachine:
        """Return LLVM's code generator for this CPU."""
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
        return llvm.Target.from_triple(self.triple).create_target_machine(self.cpu_name, self.features, jit=True)


class Kernel:
    """The entry points. Each takes the addresses of a `Job` and of one more record, and releases the GIL."""

    def __init__(self, object_code: bytes) -> None:
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), get_host_target().create_machine())
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(object_code))
        self._engine.finalize_object()
        self.train_epoch, self.compute_logits = map(self._get_function, ("train_epoch", "compute_logits"))

    def _get_function(self, name: str) -> Callable[[int, int], None]:
        return ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)(self._engine.get_function_address(name))


@cache
def get_host_target() -> Target:
    """Return this CPU. NEON has 32 registers of 4 lanes, so it holds each vector of 8 lanes in two of them."""
    features = llvm.FeatureMap()
    with contextlib.suppress(RuntimeError):  # where LLVM cannot read the features, the CPU's name implies them
        features = llvm.get_host_cpu_features()
    lane_count = 16 if features.get("avx512f") else 8
    return Target(llvm.get_process_triple(), llvm.get_host_cpu_name(), features.flatten(), lane_count)


@cache
def load_kernel() -> Kernel:
    """Return the kernel for this CPU. The first call on a machine compiles it, while concurrent callers wait."""
    return Kernel(load_object_code(get_host_target()))


def is_kernel_cached() -> bool:
    """Return whether `load_kernel` needs no compilation."""
    return any(map(_read_object_code, _list_cache_paths(get_host_target())))


def load_object_code(target: Target) -> bytes:
    """Return the machine code from the cache, or compile and store it. Without a writable cache, only compile it."""
    paths = _list_cache_paths(target)
    for path in paths:
        if object_code := _read_object_code(path):
            return object_code
    for path in paths:
        with contextlib.suppress(OSError):
            path.parent.mkdir(exist_ok=True)
            with path.open("ab") as file:
                fcntl.flock(file, fcntl.LOCK_EX)
                if not (object_code := _read_object_code(path)):
                    object_code = _compile_kernel(target)
                    file.truncate(0)
                    file.write(hashlib.sha256(object_code).digest() + object_code)
            return object_code
    return object_code or _compile_kernel(target)


def _compile_kernel(target: Target) -> bytes:
    from .codegen.compiler import compile_kernel

    with _compilation_lock:
        return compile_kernel(target.create_machine(), target.lane_count)


def _hash_sources(target: Target) -> str:
    digest = hashlib.sha256(repr((target, llvmlite.__version__)).encode())
    shared_paths = [_PACKAGE_DIRECTORY.parent / name for name in _SHARED_SOURCE_NAMES]
    for path in [*sorted(_PACKAGE_DIRECTORY.rglob("*.py")), *shared_paths]:
        digest.update(path.read_bytes())
    return digest.hexdigest()[:24]


def _list_cache_paths(target: Target) -> list[Path]:
    file_name = f"kernel-{_hash_sources(target)}.bin"
    return [directory / file_name for directory in _list_cache_directories()]


def _list_cache_directories() -> list[Path]:
    """Return the directories in order of preference. Neither depends on HOME, which differs between workers."""
    directories = [_PACKAGE_DIRECTORY / "__pycache__"]
    with contextlib.suppress(OSError):
        private_directory = Path(tempfile.gettempdir(), f"sweeper-kernel-{os.getuid()}")
        private_directory.mkdir(0o700, exist_ok=True)
        status = private_directory.lstat()
        if status.st_uid == os.getuid() and not status.st_mode & 0o077:  # no other user can have written code there
            directories.append(private_directory)
    return directories


def _read_object_code(path: Path) -> bytes:
    """Return the file's code, or nothing if the file is missing, incomplete or corrupt."""
    try:
        content = path.read_bytes()
    except OSError:
        return b""
    checksum, object_code = content[:_CHECKSUM_SIZE], content[_CHECKSUM_SIZE:]
    return object_code if hashlib.sha256(object_code).digest() == checksum else b""
