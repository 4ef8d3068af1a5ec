"""Whether the library's operators run as themselves, or stand in for Huawei's closed kernels."""

from npusim.hardware.vendor import VendorKernels, load_vendor_kernels
from npusim.runtime.device import Device


class VendorDevice(Device):
    """On this device operators add the scalar work of Huawei's kernels. Only replay and models open one."""


def imitates_vendor() -> bool:
    return isinstance(Device.innermost(), VendorDevice)


def vendor_kernels() -> VendorKernels:
    """Return what an operator that is launched now must add: on any other device, nothing."""
    return load_vendor_kernels() if imitates_vendor() else VendorKernels()
