"""Whether the library's operators run as themselves, or stand in for Huawei's closed kernels."""

from npusim.hardware.vendor import KernelStart, LayoutKernel, VendorKernels, load_vendor_kernels
from npusim.runtime.device import Device


class VendorDevice(Device):
    """On this device operators add the scalar work of Huawei's kernels. Only replay and models open one."""

    repeats_launch = False  # as a benchmark does, so that the cores need not take turns at new tiling data
    fixed_shapes = False  # whether kernels are compiled for their shapes, as in an offline model


def imitates_vendor() -> bool:
    return isinstance(Device.innermost(), VendorDevice)


def has_fixed_shapes() -> bool:
    device = Device.innermost()
    return isinstance(device, VendorDevice) and device.fixed_shapes


def start_cycles(kernel: KernelStart | LayoutKernel, cores: int) -> int:
    """Return the scalar work with which a kernel begins on so many cores."""
    device = Device.innermost()
    turns = 0 if isinstance(device, VendorDevice) and device.repeats_launch else cores - 1
    return kernel.start_cycles + kernel.turn_cycles * turns


def vendor_kernels() -> VendorKernels:
    """Return what an operator that is launched now must add: on any other device, nothing."""
    return load_vendor_kernels() if imitates_vendor() else VendorKernels()
