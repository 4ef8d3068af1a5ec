"""A launch behaves the same on a bare device, on the default stream and on a stream of the user's."""

import numpy as np
import pytest

import npusim
from npusim import InputError, KernelError, asc, placeholder

LENGTH = 256
WAYS = ["bare device", "default stream", "own stream"]


@asc.jit
def copy(x: asc.GlobalAddress, y: asc.GlobalAddress, hang: asc.ConstExpr[bool] = False):
    source, target = asc.GlobalTensor(), asc.GlobalTensor()
    source.set_global_buffer(x)
    target.set_global_buffer(y)
    tile = asc.LocalTensor(asc.float32, asc.TPosition.VECCALC, 0, LENGTH)
    asc.data_copy(tile, source, LENGTH)
    asc.pipe_barrier(asc.PipeID.PIPE_ALL)
    asc.data_copy(target, tile, LENGTH)
    if hang:
        asc.wait_flag(asc.HardEvent.MTE3_V)


def arrays():
    return np.ones(LENGTH, np.float32), np.zeros(LENGTH, np.float32)


def stream_for(device, way):
    if way == "default stream":
        device.synchronize()  # from its first use of streams on, a device launches through the default one
    return device.stream() if way == "own stream" else None


@pytest.mark.parametrize("way", WAYS)
def test_a_launch_gives_the_same_run_and_so_does_a_what_if_that_changes_nothing(way):
    with npusim.Device():
        expected = copy[1](*arrays())
    with npusim.Device() as device:
        x, y = arrays()
        run = copy[1, stream_for(device, way)](x, y)
    assert y.all()
    assert run.what_if().cycles == run.cycles == expected.cycles
    assert run.operands == [("x", (LENGTH,), "float32", False), ("y", (LENGTH,), "float32", True)]
    assert run.writer(y, 3).line.text == "asc.data_copy(target, tile, LENGTH)"


@pytest.mark.parametrize("way", WAYS)
def test_a_deadlock_is_reported_alike_and_the_device_goes_on(way):
    x, y = arrays()
    with npusim.Device() as device:
        stream = stream_for(device, way)
        with pytest.raises(KernelError) as caught:
            copy[1, stream](x, y, True).time_us  # noqa: B018
        hang = caught.value.findings[-1]
        assert (hang.kind, [line.text for line in hang.lines]) == ("deadlock", ["asc.wait_flag(asc.HardEvent.MTE3_V)"])
        assert "the Vector pipe of aiv0 waits in wait_flag" in hang.message
        assert y.any() == (way == "own stream")  # there the launch had returned before it hung
        after = copy[1, stream](*arrays())
    assert after.cycles == after.what_if().cycles


def test_a_hung_kernel_frees_its_cores_and_its_run_keeps_raising():
    with npusim.Device(timing_only=True) as device:
        every_core = device.chip.vector_cores
        hung = copy[every_core, device.stream()](placeholder(LENGTH, "float32"), placeholder(LENGTH, "float32"), True)
        behind = copy[1, device.stream()](placeholder(LENGTH, "float32"), placeholder(LENGTH, "float32"))
    with pytest.raises(KernelError, match=f"aiv0 and {every_core - 1} more"):
        device.synchronize()
    assert behind.cycles == behind.what_if().cycles
    with pytest.raises(KernelError, match="the kernel hangs"):
        hung.summary()


@pytest.mark.parametrize("way", WAYS)
def test_record_collects_the_launches_inside_it(way):
    with npusim.Device() as device:
        stream = stream_for(device, way)
        copy[1, stream](*arrays())
        with device.record() as runs:
            inside = [copy[1, stream](*arrays()) for _ in range(2)]
            with npusim.Device():
                copy[1](*arrays())
        copy[1, stream](*arrays())
    assert runs == inside


def test_record_keeps_the_order_of_submission_and_does_not_wait():
    with npusim.Device() as device:
        late, early = device.stream(), device.stream()
        late.hold("delay", 1000)
        with device.record() as runs:
            first, second = copy[1, late](*arrays()), copy[1, early](*arrays())
        assert device.env.now == 0
    assert runs == [first, second]
    second_start, first_start = sorted(device.cluster.timeline.query("name == 'copy' and kind == 'kernel'")["start_us"])
    joined = npusim.Run.of_sequence("both", runs)
    assert joined.time_us == pytest.approx(first_start - second_start + first.time_us)


def test_records_nest_beside_other_listeners():
    heard = []
    with npusim.Device() as device:
        device.on_launch.append(heard.append)
        with device.record() as outer:
            with device.record() as empty:  # equal to `outer` as it closes, but not the same list
                pass
            first = copy[1](*arrays())
            with device.record() as inner:
                second = copy[1](*arrays())
            third = copy[1](*arrays())
        fourth = copy[1](*arrays())
    assert (empty, inner, outer, heard) == ([], [second], [first, second, third], [first, second, third, fourth])


def test_an_error_ends_a_record_and_a_failed_launch_is_not_in_it():
    with npusim.Device() as device:
        with pytest.raises(KernelError), device.record() as runs:
            good = copy[1](*arrays())
            with pytest.raises(InputError):
                copy[0](*arrays())
            copy[1](*arrays(), True)
        copy[1](*arrays())
    assert (runs, device.on_launch) == ([good], [])


def test_each_device_of_a_cluster_records_its_own_launches():
    first, second = npusim.Cluster("2x910b").devices
    with first.record() as of_first, second.record() as of_second, second.stream():
        run = copy[1](*arrays())
    assert (of_first, of_second) == ([], [run])


def test_a_stream_serves_only_its_own_device():
    cluster = npusim.Cluster("2x910b")
    with cluster.devices[0], pytest.raises(InputError, match="expected a stream of device 0"):
        copy[1, cluster.devices[1].stream()](*arrays())
    with pytest.raises(InputError, match="same cluster"):
        npusim.Device().stream().wait(cluster.devices[0].stream().record())
    with pytest.raises(InputError, match="all its cards already"):
        npusim.Device(cluster=cluster)


def test_a_placeholder_drops_values_and_checks_its_arguments():
    array = npusim.Device(timing_only=True).malloc((2, 3))
    array[0] = 1
    assert array.reshape(-1, 2).shape == array.reshape((3, 2)).shape == (3, 2)
    with pytest.raises(InputError, match=r"not \(None, 3\)"):
        placeholder((None, 3))
