"""The AI CPU and DVPP on streams, against measured tasks and the manual's frame rates."""

import pytest

from npusim import Device, InputError, load_chip
from npusim.runtime import media
from npusim.runtime.ai_cpu import ai_cpu_us, submit_ai_cpu

FULL_HD, UHD = (1920, 1080), (3840, 2160)


@pytest.mark.parametrize(("elements", "measured_us"), [(30720, 177), (32 * 128 * 128, 372)])
def test_the_ai_cpu_is_near_two_measured_copies(elements, measured_us):
    assert ai_cpu_us(load_chip("310p3"), elements) == pytest.approx(measured_us, rel=0.1)


def test_streams_share_the_ai_cpus():
    device = Device("310p3", hw={"ai_cpu.cores": 2, "ai_cpu.task_us": 1000})
    with device.graph():
        for _ in range(5):
            submit_ai_cpu(device.stream(), "odd", 1)
    assert device.cluster.time_us == pytest.approx(3000, rel=0.01)


@pytest.mark.parametrize(
    ("task", "sizes", "channels", "frames_per_s"),
    [
        (media.decode_video, [FULL_HD], 1, 240),
        (media.decode_video, [FULL_HD], 24, 2880),
        (media.decode_video, [UHD], 12, 720),
        (media.decode_jpeg, [FULL_HD], 32, 2048),
        (media.resize, [(224, 224), UHD], 2, 180),
    ],
)
def test_dvpp_reaches_the_frame_rates_of_the_manual(task, sizes, channels, frames_per_s):
    device = Device("310p3")
    with device.graph():
        for _ in range(channels):
            task(device.stream(), *sizes)
    assert channels / device.cluster.time_us * 1e6 == pytest.approx(frames_per_s, rel=0.01)


@pytest.mark.parametrize("size", [(0, 4), (1.5, 4), (4,), "1080p", (2**20, 4)])
def test_a_bad_size_is_refused(size):
    with pytest.raises(InputError, match="a width and a height"):
        media.decode_jpeg(Device().stream(), size)
