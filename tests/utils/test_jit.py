"""Kernels under Ctrl-C and with corrupt caches, and the private interfaces of numba they use."""

import ctypes
import runpy
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numba
import pytest
from numba.core import event
from numba.core.compiler_lock import global_compiler_lock

from skcertclust._utils import jit
from skcertclust._utils.jit import get_compile_seconds

SOURCE = """
import numpy as np
from skcertclust._utils.jit import jit_fastmath, jit_fastmath_no_refcount, jit_strict

@jit_strict
def add_constant(x):
    return x + 0x12345678

@jit_strict
def call_kernel(x):
    return add_constant(x)

@jit_strict
def return_arrays(raise_signal, signal_number):
    raise_signal(signal_number)
    return np.zeros(1), np.ones(2)

with_refcount = jit_fastmath(lambda: np.zeros(1).size)
without_refcount = jit_fastmath_no_refcount(lambda: np.zeros(2).size)
"""
CONSTANT = 0x12345678


@pytest.fixture
def load_kernel(tmp_path, monkeypatch):
    """Each call returns a new dispatcher, which has only the disk cache, as in a new process."""
    source = tmp_path / "kernels.py"
    source.write_text(SOURCE)
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    return lambda name="add_constant": runpy.run_path(str(source), run_name=__name__)[name]


@pytest.fixture(autouse=True)
def default_sigint_handler():
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


@contextmanager
def call_on_event(kind, action):
    """Call ``action`` at the first event of this kind in the main thread."""
    actions = [action]

    class Listener(event.Listener):
        def on_start(self, _):
            if actions and threading.current_thread() is threading.main_thread():
                actions.pop()()

        def on_end(self, _):
            pass

    with event.install_listener(kind, Listener()):
        yield
    assert not actions


def raise_sigint_in_callback():
    """As in LLVM's callbacks, ctypes discards an exception."""
    ctypes.CFUNCTYPE(None)(lambda: signal.raise_signal(signal.SIGINT))()


@pytest.mark.parametrize("name", ["add_constant", "call_kernel"])
@pytest.mark.parametrize("is_cached", [False, True])
def test_sigint_during_compilation_raises_keyboard_interrupt(name, is_cached, load_kernel):
    if is_cached:
        load_kernel(name)(0)
    kernel = load_kernel(name)
    with (
        call_on_event("numba:llvm_lock", raise_sigint_in_callback),
        pytest.raises(KeyboardInterrupt),
    ):
        kernel(0)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert kernel.signatures
    assert sum(kernel.stats.cache_hits.values()) == is_cached
    assert kernel(0) == CONSTANT
    seconds = get_compile_seconds()
    load_kernel(name)(0)
    assert get_compile_seconds() > seconds


def test_sigint_is_deferred_while_a_second_signature_compiles(load_kernel):
    kernel = load_kernel()
    kernel(0)
    with (
        call_on_event("numba:llvm_lock", raise_sigint_in_callback),
        pytest.raises(KeyboardInterrupt),
    ):
        kernel(0.5)
    assert len(kernel.signatures) == 2


def test_a_custom_sigint_handler_runs_once_after_compilation(load_kernel):
    kernel, signature_counts = load_kernel("call_kernel"), []

    def handle_sigint(signal_number, frame):
        signature_counts.append(len(kernel.signatures))

    signal.signal(signal.SIGINT, handle_sigint)
    with call_on_event("numba:llvm_lock", raise_sigint_in_callback):
        assert kernel(0) == CONSTANT
    assert signature_counts == [1]
    assert signal.getsignal(signal.SIGINT) is handle_sigint


def test_an_ignored_sigint_stays_ignored(load_kernel):
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    with call_on_event("numba:llvm_lock", raise_sigint_in_callback):
        assert load_kernel()(0) == CONSTANT
    assert signal.getsignal(signal.SIGINT) is signal.SIG_IGN


def test_sigint_takes_precedence_over_a_compilation_error(load_kernel):
    with call_on_event("numba:compile", raise_sigint_in_callback), pytest.raises(KeyboardInterrupt):
        load_kernel()(None)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_sigint_while_a_worker_thread_holds_the_compiler_lock(load_kernel):
    kernel, worker_kernel = load_kernel(), load_kernel("call_kernel")
    has_lock, has_signaled = threading.Event(), threading.Event()

    def compile_in_worker():
        with global_compiler_lock:
            has_lock.set()
            assert has_signaled.wait(60)
            return worker_kernel(0)

    def raise_sigint():
        has_signaled.set()
        raise_sigint_in_callback()

    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(compile_in_worker)
        assert has_lock.wait(60)
        with call_on_event("numba:compiler_lock", raise_sigint), pytest.raises(KeyboardInterrupt):
            kernel(0)
        assert future.result() == CONSTANT
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_sigint_in_a_kernel_that_returns_arrays_raises_keyboard_interrupt(load_kernel):
    # A C function, so that no Python code runs the handler before the kernel returns.
    prototype = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int)
    set_interrupt = prototype(("PyErr_SetInterruptEx", ctypes.pythonapi))
    kernel = load_kernel("return_arrays")
    for _ in range(2):  # numba unpickles the dtype only once
        with pytest.raises(KeyboardInterrupt):
            kernel(set_interrupt, int(signal.SIGINT))


CORRUPTIONS = {
    "empty": lambda content: b"",
    "truncated": lambda content: content[: len(content) // 2],
    "zeroed": lambda content: bytes(len(content)),
    "text": lambda content: b"invalid content",
    "other_pickle": lambda content: b"N.",
}


def assert_cache_is_repaired(load_kernel):
    for n_hits in (0, 1):
        kernel = load_kernel()
        assert kernel(0) == CONSTANT
        assert sum(kernel.stats.cache_hits.values()) == n_hits


@pytest.mark.parametrize("corruption", CORRUPTIONS)
@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc", "*.nb?"])
def test_a_corrupt_cache_file_is_replaced(pattern, corruption, load_kernel, tmp_path):
    load_kernel()(0)
    for path in list(tmp_path.rglob(pattern)):
        path.write_bytes(CORRUPTIONS[corruption](path.read_bytes()))
    assert_cache_is_repaired(load_kernel)


def test_corrupt_machine_code_is_not_run(load_kernel, tmp_path):
    load_kernel()(0)
    (path,) = tmp_path.rglob("*.nbc")
    content, immediate = path.read_bytes(), CONSTANT.to_bytes(4, "little")
    if immediate not in content:
        pytest.skip("This architecture splits the constant between instructions.")
    path.write_bytes(content.replace(immediate, bytes(4)))
    assert_cache_is_repaired(load_kernel)


def test_the_data_file_of_another_signature_is_not_used(load_kernel, tmp_path):
    kernel = load_kernel()
    kernel(0), kernel(0.5)
    integer_path, float_path = sorted(tmp_path.rglob("*.nbc"))
    integer_path.write_bytes(float_path.read_bytes())
    assert_cache_is_repaired(load_kernel)


def test_numba_honors_the_private_option_that_omits_reference_counts(load_kernel):
    assert load_kernel("with_refcount")() == 1
    with pytest.raises(numba.TypingError, match="Only accept returning of array passed"):
        load_kernel("without_refcount")()


@pytest.mark.parametrize("is_terminal", [False, True])
def test_a_long_compilation_is_announced_once(is_terminal, load_kernel, monkeypatch, capsys):
    monkeypatch.setattr(jit, "_NOTICE_SECONDS", -1.0)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    jit._print_notice.cache_clear()
    load_kernel("call_kernel")(1)
    assert capsys.readouterr().err.count("is compiling") == is_terminal
