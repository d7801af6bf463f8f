"""Anonymous files, and mappings of them that hold no descriptor (Linux).

These go to the C library, since Python's `mmap` keeps a descriptor for each mapping and cannot replace one in place,
and since some builds of Python lack `os.memfd_create`.
"""

from __future__ import annotations

import ctypes
import errno
import mmap
import os

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_void_p
_libc.mmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long)
_MAP_FIXED, _MFD_CLOEXEC = 0x10, 1


def _failure() -> OSError:
    return OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def anonymous_file() -> int:
    """Return the descriptor of a file in memory, which the kernel frees with its last descriptor or mapping."""
    if not hasattr(_libc, "memfd_create"):
        raise OSError(errno.ENOSYS, "the C library has no memfd_create")
    descriptor = _libc.memfd_create(b"collatekit", _MFD_CLOEXEC)
    if descriptor < 0:
        raise _failure()
    return descriptor


def reserve(size: int) -> mmap.mmap:
    """Reserve addresses for `map_file`. Python unmaps them, and whatever lies there, once nothing views them."""
    return mmap.mmap(-1, size, mmap.MAP_PRIVATE)


def address_of(region: mmap.mmap) -> int:
    return ctypes.addressof(ctypes.c_char.from_buffer(region))


def map_file(region: mmap.mmap, descriptor: int, shared: bool) -> None:
    """Put a file at these addresses. Unless it is `shared`, a page is copied when it is first written to."""
    address = address_of(region)
    flags = _MAP_FIXED | (mmap.MAP_SHARED | mmap.MAP_POPULATE if shared else mmap.MAP_PRIVATE)
    if _libc.mmap(address, len(region), mmap.PROT_READ | mmap.PROT_WRITE, flags, descriptor, 0) != address:
        raise _failure()
