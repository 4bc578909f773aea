"""NVIDIA's GPUs, through the driver's NVML and, where the CUDA toolkit is installed, cuBLAS."""

from __future__ import annotations

import contextlib
import ctypes
import time
from ctypes import c_double, c_int, c_size_t, c_uint, c_ulonglong, c_void_p, pointer
from typing import Any

from profiler.values import Json

_ORDER = 2048
_SECONDS = 0.2
_CUDA_RELEASES = (13, 12, 11)
# NVML's codes for a card that has fallen off the bus, needs a reset, or fails for no known reason.
_LOST = (15, 16, 999)


class Memory(ctypes.Structure):
    _fields_ = [(name, c_ulonglong) for name in ("total", "free", "used")]


class PciInfo(ctypes.Structure):
    _fields_ = [
        ("legacy_bus_id", ctypes.c_char * 16),
        *((name, c_uint) for name in ("domain", "bus", "device", "device_id", "subsystem_id")),
        ("bus_id", ctypes.c_char * 32),
    ]


def handle(request: Json) -> Json:
    found = describe(_load("libnvidia-ml.so.1"))
    if request["action"] == "describe":
        return found
    cards = found["cards"]
    if any(card["busy"] for card in cards.values()):
        raise OSError("a GPU is in use")
    runtime = _load("libcudart.so.13", "libcudart.so.12", "libcudart.so.11.0")
    cublas = _load(*(f"libcublas.so.{release}" for release in _CUDA_RELEASES))
    return {"gflops": gflops(runtime, cublas, len(cards))}


def describe(nvml: Any) -> Json:
    """The cards that work, by PCI address, and how many do not."""
    count, cards, lost = c_uint(), {}, 0
    _call(nvml, "nvmlInit_v2")
    _call(nvml, "nvmlDeviceGetCount_v2", pointer(count))
    for index in range(count.value):
        device, pci = c_void_p(), PciInfo()
        code = nvml.nvmlDeviceGetHandleByIndex_v2(index, pointer(device))
        code = code or nvml.nvmlDeviceGetPciInfo_v3(device, pointer(pci))
        # The driver may remember those two. For this one it has to ask the card.
        if (code or nvml.nvmlDeviceGetMemoryInfo(device, pointer(Memory()))) in _LOST:
            lost += 1
        elif code:
            raise OSError(f"NVML cannot open GPU {index}: code {code}")
        else:
            cards[f"{pci.domain:04x}:{pci.bus:02x}:{pci.device:02x}.0"] = _card(nvml, device)
    nvml.nvmlShutdown()
    return {"cards": cards, "lost": lost}


def _card(nvml: Any, device: c_void_p) -> Json:
    """It leaves out what it does not support."""
    name, memory, milliwatts = ctypes.create_string_buffer(96), Memory(), c_uint()
    card: Json = {}
    if not nvml.nvmlDeviceGetName(device, name, len(name)):
        card["model"] = name.value.decode(errors="replace")
    if not nvml.nvmlDeviceGetMemoryInfo(device, pointer(memory)):
        card["memoryMiB"] = memory.total >> 20
    if not nvml.nvmlDeviceGetPowerUsage(device, pointer(milliwatts)):
        card["watts"] = milliwatts.value // 1000
    if not nvml.nvmlDeviceGetEnforcedPowerLimit(device, pointer(milliwatts)):
        card["limitWatts"] = milliwatts.value // 1000
    # Asked for a list of no length, it succeeds only if no process uses the card.
    card["busy"] = True
    with contextlib.suppress(AttributeError):
        listing = nvml.nvmlDeviceGetComputeRunningProcesses_v3
        card["busy"] = bool(listing(device, pointer(c_uint(0)), None))
    return card


def gflops(runtime: Any, cublas: Any, cards: int) -> float:
    """The sum over the cards. Their memory is freed when this process ends."""
    total, size, one = 0.0, c_size_t(8 * _ORDER**2), pointer(c_double(1))
    for index in range(cards):
        context, (a, b, c) = c_void_p(), (c_void_p() for _ in range(3))
        _call(runtime, "cudaSetDevice", index)
        for matrix in (a, b, c):
            _call(runtime, "cudaMalloc", pointer(matrix), size)
            _call(runtime, "cudaMemset", matrix, 0x3F, size)
        _call(cublas, "cublasCreate_v2", pointer(context))
        n = c_int(_ORDER)
        product = (context, 0, 0, n, n, n, one, a, n, b, n, one, c, n)
        ends: list[float] = []
        # The first product loads the kernel, so the clock starts at its end.
        while len(ends) < 2 or ends[-1] - ends[0] < _SECONDS:
            _call(cublas, "cublasDgemm_v2", *product)
            _call(runtime, "cudaDeviceSynchronize")
            ends.append(time.monotonic())
        total += 2 * _ORDER**3 * (len(ends) - 1) / (ends[-1] - ends[0]) / 1e9
    return total


def _load(*names: str) -> Any:
    for name in names:
        with contextlib.suppress(OSError):
            return ctypes.CDLL(name)
    raise OSError(f"{names[0].partition('.')[0]} is not installed")


def _call(library: Any, function: str, *arguments: object) -> None:
    if code := getattr(library, function)(*arguments):
        raise OSError(f"{function} failed with code {code}")
