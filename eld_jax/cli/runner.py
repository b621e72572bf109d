"""What `eld` and `eld-train` share: notices and errors as single lines on standard error."""

import atexit
import gc
import logging
import sys
import warnings

import typer

from eld_jax.allocator import keep_freed_memory
from eld_jax.cli.compiled_code import keep_compiled_code
from eld_jax.errors import InputError
from eld_jax.progress import console, inert

# At Python's usual threshold, importing JAX sets off many searches for garbage.
_OBJECTS_BETWEEN_COLLECTIONS = 100_000


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "notice: " if record.levelno >= logging.WARNING else ""
        console.print(prefix + inert(record.getMessage()), soft_wrap=True)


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


def run(app: typer.Typer, name: str) -> None:
    for package in ("eld_jax", "train_scorer"):
        logger = logging.getLogger(package)
        logger.addHandler(_notices)
        logger.setLevel(logging.INFO)
        logger.propagate = False
    # Pillow remarks on odd metadata. An image that cannot be used is reported as skipped.
    warnings.filterwarnings("ignore", module=r"PIL\.")
    keep_compiled_code()
    keep_freed_memory()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
    try:
        app(prog_name=name)
    except (InputError, OSError) as error:
        console.print(f"error: {inert(str(error))}", soft_wrap=True)
        sys.exit(1)
