"""Another try when a request fails, and one line with no secret in it when none succeeds."""

import re
import time
from collections.abc import Callable
from itertools import chain, takewhile
from typing import TypeVar

from eld_jax.errors import InputError

Result = TypeVar("Result")

# A wrong address should fail soon. A store that has answered before gets two more minutes.
_PAUSES_SECONDS, _LATER_PAUSES_SECONDS = (0.5, 2, 8), (10,) * 12
_have_answered: set[object] = set()


class Missing(InputError):
    pass


class Denied(InputError):
    pass


def without_secrets(text: str) -> str:
    """Passwords and signed queries must reach neither a table nor a log."""
    text = re.sub(r"://[^/\s]*@", "://", text)
    return re.sub(r"(https?://[^\s?]*)\?[^\s'\"]*", r"\1", text)


def retry(request: Callable[[], Result], name: object, store: object = None) -> Result:
    later = takewhile(lambda _: store and store in _have_answered, _LATER_PAUSES_SECONDS)
    for pause in chain(_PAUSES_SECONDS, later, [None]):
        try:
            result = request()
        except InputError:
            raise
        except Exception as error:  # Each store's library has its own.
            # fsspec reports every HTTP failure as a missing file, with the real one as its cause.
            is_wrapped = isinstance(error, FileNotFoundError) and str(name).startswith("http")
            cause = error.__cause__ or error if is_wrapped else error
            status = getattr(cause, "status", None)
            if isinstance(getattr(cause, "reason", cause), FileNotFoundError) or status == 404:
                answer = f" (the server answered {status})" if status else ""
                raise Missing(f"{name} does not exist{answer}") from error
            reason = without_secrets(str(cause)) or type(cause).__name__
            if _is_refusal(cause) or status in (400, 401, 403):
                advice = "; check your keys" if isinstance(cause, PermissionError) else ""
                raise Denied(f"{name} cannot be reached: {reason}{advice}") from error
            if pause is None:
                _have_answered.discard(store)
                raise InputError(f"{name} cannot be reached: {reason}") from error
            time.sleep(pause)
        else:
            _have_answered.add(store)
            return result
    raise AssertionError


def _is_refusal(error: BaseException) -> bool:
    """No other try would help. The names are botocore's, which need not be installed."""
    is_unsent = type(error).__name__ in ("NoCredentialsError", "ParamValidationError")
    return is_unsent or isinstance(error, (PermissionError, NotImplementedError))
