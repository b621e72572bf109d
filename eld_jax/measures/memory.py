"""Find a batch that fits a device's memory."""

import logging
from collections.abc import Callable
from typing import TypeVar

import jax

from eld_jax.errors import InputError, is_out_of_memory

log = logging.getLogger(__name__)

Result = TypeVar("Result")

# Fixed, not read from what is free, so that a rerun adds up its gradients in the same order.
_CPU_BYTES = 2 * 2**30
_ACCELERATOR_SHARE = 0.8


def device_bytes() -> float:
    memory = jax.local_devices()[0].memory_stats()
    return _ACCELERATOR_SHARE * memory["bytes_limit"] if memory else _CPU_BYTES


def halving(work: Callable[[int], Result], size: int) -> Result:
    """`work(size)`, with half the size each time that memory runs out."""
    while True:
        try:
            return work(size)
        except Exception as error:
            if not is_out_of_memory(error):
                raise
            if size == 1:
                raise InputError(
                    "the device has too little free memory for even one image"
                ) from error
        size //= 2
        log.info("Memory ran out, so the batch is now %d", size)


def fitted(
    compile_for: Callable[[int], jax.stages.Compiled], most: int, *, is_given: bool = False
) -> tuple[jax.stages.Compiled, int]:
    """The program for a batch that fits on each device, and that batch.

    One that `is_given` by the user is kept unless it cannot even be compiled.
    """
    while True:
        program, most = halving(lambda size: (compile_for(size), size), most)
        analysis = program.memory_analysis()
        needed = analysis.temp_size_in_bytes if analysis else 0
        if needed <= (room := device_bytes()) or most == 1 or is_given:
            return program, most
        most = max(1, int(0.9 * most * room / needed))
