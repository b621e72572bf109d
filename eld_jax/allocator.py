"""Keep freed memory in the process, where glibc is the allocator.

XLA on a CPU allocates anew for each step, and Pillow for each picture. glibc maps a large block
afresh and unmaps it when freed, so that each would pay for its page faults again.
"""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8


def keep_freed_memory() -> None:
    """Call before JAX starts its threads. It changes the whole process, so is for commands."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_ARENA_MAX, 1)  # Only the first arena can grow without mapping.
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, -1)
