"""One process's capture, from its import of torch to the report of how it ended."""

from __future__ import annotations

import _thread
import atexit
import ctypes
import gc
import os
import re
import sys
import threading
import time
import traceback
from collections.abc import Callable
from types import FrameType
from typing import NoReturn

import torch
from torch._C import DispatchKey
from torch._C._dynamo.eval_frame import set_eval_frame

from . import (
    guesses,
    history,
    host_memory,
    kernels,
    launchers,
    log,
    operators,
    peers,
    saving,
    scopes,
    stand_ins,
    tags,
)
from .patching import replace, uncompiled
from .steps import Steps

POLL_SECONDS = 0.2
LONGEST_ERROR = 4096  # An exception may quote a whole batch.
EVENTS_PER_POSITION = 1.5  # A block has three events, of which two are counted.

_lock = threading.RLock()
_has_ended = False
_watched_process = 0
_cuda_process = 0  # A forked child has its parent's history, but cannot add to it.


def _has_run_out(error: BaseException | None) -> bool:
    seen = set()
    while error is not None and id(error) not in seen:
        if isinstance(error, torch.OutOfMemoryError) or "CUDA out of memory" in str(error):
            return True
        seen.add(id(error))
        error = error.__cause__ or error.__context__
    return False


def _save() -> str | None:
    if _cuda_process != os.getpid() or not any(history.positions()):
        return None
    name = f"{os.getpid()}.pickle"
    saving.save(os.path.join(log.FOLDER, name))
    return name


def _end(ending: str, site: guesses.Site | None = None, error: str | None = None) -> None:
    """Saves and reports, once. Any other thread that gets here waits for that."""
    global _has_ended
    with _lock:
        if _has_ended or _watched_process != os.getpid():
            return
        _has_ended = True
        set_eval_frame(None)
        gc.disable()  # It would walk the snapshot again and again as that grows.
        trace = _save()
        log.write(
            "ended",
            ending=ending,
            error=error and error[:LONGEST_ERROR],
            site=site,
            steps=_steps.count,
            trace=trace,
            guesses=guesses.listed(),
            **peers.played,
        )


def _end_with(error: BaseException | None) -> None:
    if error is None:
        return _end("out_of_memory" if _steps.is_stuck else "finished")
    text = traceback.format_exception_only(type(error), error)[0].strip()
    site = guesses.site_among(reversed(list(traceback.walk_tb(error.__traceback__))))
    missing = re.search(r"undefined symbol: (_*(?:cu|nccl|nv)\w+)", text)
    if missing:
        log.write("refusal", message=f"the CUDA call {missing[1]} has no stand-in")
    _end("refused" if missing else "out_of_memory" if _has_run_out(error) else "failed", site, text)


def _end_at_exit() -> None:
    _end_with(launchers.failure or getattr(sys, "last_value", None))


def _exit_directly(original: Callable[[int], NoReturn], status: int) -> NoReturn:
    _end_at_exit()
    original(status)


@uncompiled
def _wait_for_the_end(_: object) -> int:
    with _lock:
        return 0


_halt = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p)(_wait_for_the_end)


def _stop(ending: str, frame: FrameType | None, status: int = 0) -> NoReturn:
    with _lock:
        ctypes.pythonapi.Py_AddPendingCall(_halt, None)  # Halts the main thread.
        _end(ending, guesses.site_of(frame))
        log.exit_now(status)


def _refuse(message: str, frame: FrameType | None = None) -> NoReturn:
    log.write("refusal", message=message)
    _stop("refused", frame, log.REFUSED)


@uncompiled
def _listen(notice: int, text: bytes | None, number: int, most: int) -> None:
    compiler = set_eval_frame(None)
    if notice == stand_ins.READ_BACK:
        guesses.note("value")
    elif notice == stand_ins.GUESS:
        guesses.note((text or b"").decode(), number, most)
    elif notice == stand_ins.WORKSPACE:
        tags.tag_address(number, tags.TEMPORARY)
    else:
        ending = "crashed" if notice == stand_ins.CRASH else "refused"
        _end(ending, guesses.site_of(sys._getframe()))
        log.flush_output()
    set_eval_frame(compiler)


def _report_progress() -> None:
    devices = [device for device, each in enumerate(history.positions()) if each]
    statistics = [torch._C._cuda_memoryStats(device) for device in devices]
    log.write(
        "progress",
        steps=_steps.count,
        requests=sum(each["allocation"]["all"]["allocated"] for each in statistics),
        reserved_bytes=max(
            (each["reserved_bytes"]["all"]["peak"] for each in statistics), default=0
        ),
    )


def _watch(main_thread: int) -> None:
    most_events, reported = int(os.environ["MEMLAB_MAX_EVENTS"]), (0, 0)
    while not _has_ended:
        time.sleep(POLL_SECONDS)
        position = sum(history.positions())
        if os.path.exists(os.path.join(log.FOLDER, "stop")):
            _stop("stopped", sys._current_frames().get(main_thread))
        if position * EVENTS_PER_POSITION > most_events:
            _refuse(
                f"the program made {most_events} events without ending; --max-events raises that",
                sys._current_frames().get(main_thread),
            )
        if (position, _steps.count) != reported and not _has_ended:
            reported = (position, _steps.count)
            _report_progress()


def _start_watching() -> None:
    global _watched_process
    if _watched_process != os.getpid():
        _watched_process = os.getpid()
        # Not through `threading`, whose list of threads the program may read or join.
        _thread.start_new_thread(_watch, (threading.get_ident(),))


def _begin_on_cuda() -> None:
    global _cuda_process
    _start_watching()
    backend = torch.cuda.get_allocator_backend()
    if backend != "native":
        _refuse(f"PyTorch's allocator is {backend}, and only the native one can be captured")
    if os.environ.get("PYTORCH_NO_CUDA_MEMORY_CACHING", "0") != "0":
        _refuse("PYTORCH_NO_CUDA_MEMORY_CACHING turns off the allocator that is to be captured")
    _cuda_process = os.getpid()
    history.begin()
    torch._C._cuda_attach_out_of_memory_observer(_steps.note_failure)
    if "MEMLAB_FRACTION" in os.environ:
        for device in range(torch._C._cuda_getDeviceCount()):
            torch.cuda.set_per_process_memory_fraction(float(os.environ["MEMLAB_FRACTION"]), device)


_steps = Steps(int(os.environ["MEMLAB_MAX_STEPS"]), lambda: _stop("max_steps", sys._getframe()))


def start() -> None:
    stand_ins.attach(_listen)
    handlers = {DispatchKey.CUDA: kernels.run, DispatchKey.CPU: host_memory.run}
    operators.intercept(kernels.operator_names(), handlers)
    host_memory.install()
    history.install()
    scopes.install(_steps.note_forward)
    _steps.install()
    peers.install()
    torch.cuda._lazy_call(_begin_on_cuda)
    atexit.register(_end_at_exit)
    replace(os, "_exit", _exit_directly)
    log.write("torch", version=str(torch.__version__))
    _start_watching()
