"""What `eld` and `eld-train` share: notices and errors as single lines on standard error."""

import atexit
import gc
import logging
import os
import re
import signal
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NoReturn

import typer

from eld_jax.allocator import keep_freed_memory
from eld_jax.cli.compiled_code import keep_compiled_code
from eld_jax.errors import InputError, is_out_of_memory
from eld_jax.narrowing import in_32_bits
from eld_jax.progress import console, inert

# At Python's usual threshold, importing JAX sets off many searches for garbage.
_OBJECTS_BETWEEN_COLLECTIONS = 100_000
_NUMBERS = re.compile(r"[-+\d.,eE\s()\[\]]*\d[-+\d.,eE\s()\[\]]*")
# TensorStore raises it for each array that it was still writing.
_AFTER_A_FAILED_SAVE = "Event loop is closed"
_INTERRUPTED = 128 + signal.SIGINT


def _say(line: str) -> None:
    with suppress(OSError):  # Nobody may be listening, and the work goes on.
        console.print(inert(line), soft_wrap=True)


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        _say("notice: " * (record.levelno >= logging.WARNING) + record.getMessage())


_notices = _Notices()


def make_app(description: str | None = None) -> typer.Typer:
    return typer.Typer(
        help=description,
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )


@in_32_bits
def run(app: typer.Typer, name: str) -> None:
    for package in ("eld_jax", "train_scorer"):
        logger = logging.getLogger(package)
        logger.addHandler(_notices)
        logger.setLevel(logging.INFO)
        logger.propagate = False
    # Pillow remarks on odd metadata. An image that cannot be used is reported as skipped.
    warnings.filterwarnings("ignore", module=r"PIL\.")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")  # A failed download gets our one line.
    keep_compiled_code()
    keep_freed_memory()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
    with _one_line_on_failure():
        try:
            app(_with_numbers_joined(sys.argv[1:]), prog_name=name)
        finally:
            _flush()


def _with_numbers_joined(arguments: list[str]) -> list[str]:
    """So that `--normalised 0.5 0.25` is `--normalised 0.5,0.25`, and the same for `--bands`."""
    joined: list[str] = []
    for each in arguments:
        takes_more = len(joined) > 1 and joined[-2].endswith(("-normalised", "-bands"))
        if takes_more and _NUMBERS.fullmatch(joined[-1] + each) and not os.path.exists(each):
            joined[-1] += f",{each}"
        else:
            joined.append(each)
    return joined


def _flush() -> None:
    """Python would try again as it exits, and complain then."""
    try:
        if sys.stdout:
            sys.stdout.flush()
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):
            raise


@contextmanager
def _one_line_on_failure() -> Iterator[None]:
    """A library may turn Ctrl-C into another error while it is imported, or swallow it."""
    is_interrupted = False

    def interrupt(*_: object) -> NoReturn:
        nonlocal is_interrupted
        if (
            is_interrupted
        ):  # Outputs are whole or absent at any moment, so there is no need to wait.
            os._exit(_INTERRUPTED)
        is_interrupted = True
        raise KeyboardInterrupt

    def swallowed(failure: Any) -> None:
        if failure.exc_type is KeyboardInterrupt:
            _say("stopped")
            os._exit(_INTERRUPTED)
        if str(failure.exc_value) != _AFTER_A_FAILED_SAVE:
            usual_hook(failure)

    usual_hook, sys.unraisablehook = sys.unraisablehook, swallowed
    usual = signal.getsignal(signal.SIGINT)
    if usual is signal.default_int_handler:
        signal.signal(signal.SIGINT, interrupt)
    try:
        yield
    except BaseException as error:
        if is_interrupted or isinstance(error, KeyboardInterrupt):
            _say("stopped")
            sys.exit(_INTERRUPTED)
        if isinstance(error, (InputError, OSError)):
            _say(f"error: {error}")
        elif is_out_of_memory(error):
            _say("error: there is not enough memory; free some, or give a smaller --batch-size")
        else:
            raise
        sys.exit(1)
    finally:
        sys.unraisablehook = usual_hook
        if usual is signal.default_int_handler:
            signal.signal(signal.SIGINT, usual)
