"""Finds a tuned BLAS. The reference BLAS is never used: it is tens of times slower."""

from __future__ import annotations

import contextlib
import ctypes
import importlib.util
import pathlib
from collections.abc import Callable, Sequence

_SYSTEM = ("libopenblas.so.0", "libblis.so.4", "libmkl_rt.so.2", "libflexiblas.so.3")
_DOUBLE = ctypes.sizeof(ctypes.c_double)


def shipped() -> pathlib.Path | None:
    """The OpenBLAS that is installed with Sluice. It needs nothing but glibc."""
    spec = importlib.util.find_spec("scipy_openblas32")
    folder = pathlib.Path(spec.origin).parent if spec and spec.origin else None
    return next(folder.glob("lib/libscipy_openblas*.so"), None) if folder else None


class Blas:
    def __init__(self, preferred: Sequence[str]) -> None:
        causes = []
        for name in (*preferred, *_SYSTEM):
            try:
                library = ctypes.CDLL(name)
                self._dgemm = getattr(library, "scipy_dgemm_", None) or library.dgemm_
            except (OSError, AttributeError) as error:
                causes.append(f" ({str(error)[-120:]})")
                continue
            self.name = pathlib.Path(name).name
            with contextlib.suppress(AttributeError):
                library.scipy_openblas_get_corename.restype = ctypes.c_char_p
                self.name = f"OpenBLAS for {library.scipy_openblas_get_corename().decode()}"
            return
        cause = causes[0] if preferred else ""
        raise OSError(f"no tuned BLAS can be loaded{cause}; install OpenBLAS, BLIS or MKL")

    def product(self, order: int) -> Callable[[], float]:
        """A function that multiplies two square matrices, and returns the operations done."""
        matrix = ctypes.c_double * (order * order)
        a, b, c = matrix(), matrix(), matrix()
        for operand in (a, b):
            # Pages that were never written would all be one page, and always in the cache.
            ctypes.memset(operand, 0x3F, order * order * _DOUBLE)
        n, one = ctypes.byref(ctypes.c_int(order)), ctypes.byref(ctypes.c_double(1))

        def multiply() -> float:
            self._dgemm(b"N", b"N", n, n, n, one, a, n, b, n, one, c, n)
            return 2.0 * order**3

        multiply()
        if abs(c[0] - order * a[0] * b[0]) > 1e-9 * c[0] or not c[0]:
            raise OSError(f"{self.name} multiplies wrongly")
        return multiply
