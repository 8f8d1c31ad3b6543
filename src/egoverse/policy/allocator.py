"""Keeps a training step's memory in the process between steps."""

import ctypes
import platform

_MXFAST, _TRIM_THRESHOLD, _MMAP_MAX = 1, -1, -4  # from glibc's malloc.h


def keep_freed_memory() -> None:
    """glibc gives large blocks back to the kernel, so every step would fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_MMAP_MAX, 0)
        mallopt(_TRIM_THRESHOLD, -1)
        mallopt(_MXFAST, 0)  # small free blocks would keep large ones from merging
