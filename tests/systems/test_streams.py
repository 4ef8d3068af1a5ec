import numpy as np
import pytest

import npusim
from npusim import InputError, KernelError, acl, asc, placeholder
from npusim.ops.matmul import matmul
from npusim.runtime.ordering import ArrayUse
from npusim.system.cluster import Cluster
from npusim.views.style import offscreen_axes

TILE = 8192
FREE_HOST = {"host.launch_us": 0, "host.collective_us": 0, "host.task_gap_us": 0}


@asc.jit
def double(x: asc.GlobalAddress, y: asc.GlobalAddress, tiles: int):
    source, target = asc.GlobalTensor(), asc.GlobalTensor()
    source.set_global_buffer(x + asc.get_block_idx() * tiles * TILE)
    target.set_global_buffer(y + asc.get_block_idx() * tiles * TILE)
    pipe, loaded, done = asc.TPipe(), asc.TQue(asc.TPosition.VECIN, 2), asc.TQue(asc.TPosition.VECOUT, 2)
    pipe.init_buffer(loaded, 2, TILE * 4)
    pipe.init_buffer(done, 2, TILE * 4)
    for i in range(tiles):
        tile = loaded.alloc_tensor(asc.float32)
        asc.data_copy(tile, source[i * TILE :], TILE)
        loaded.enque(tile)
        tile, result = loaded.deque(asc.float32), done.alloc_tensor(asc.float32)
        asc.add(result, tile, tile, TILE)
        done.enque(result)
        loaded.free_tensor(tile)
        result = done.deque(asc.float32)
        asc.data_copy(target[i * TILE :], result, TILE)
        done.free_tensor(result)


def launch(blocks, stream=None, tiles=64):
    return double[blocks, stream](*(placeholder(blocks * tiles * TILE, "float32") for _ in "xy"), tiles)


def one_card(hw=None, **options):
    cluster = Cluster("8x910b", like_cards=True, hw=FREE_HOST | (hw or {}), **options)
    return cluster, cluster.devices[0]


def alone(blocks, hw=None):
    with npusim.Device(timing_only=True, hw=hw):
        return launch(blocks)


def test_a_kernel_takes_the_same_time_on_a_stream_and_replayed():
    cluster, device = one_card()
    with device.stream() as stream:
        run = launch(8)
    assert run.time_us == pytest.approx(alone(8).time_us)
    stream.replay(run)
    assert cluster.time_us == pytest.approx(2 * run.time_us, rel=1e-3)


@pytest.mark.parametrize("tiles_before", [1, 300])
def test_a_matmul_feels_another_stream_s_load_come_and_go_as_it_does_without_shortcuts(tiles_before):
    def end_us(shortcuts):
        cluster, device = one_card({"dram.bandwidth_gb_s": 500}, shortcuts=shortcuts)
        with device.stream():
            matmul(placeholder((4096, 2048)), placeholder((2048, 8192)))
        with device.stream():
            launch(1, tiles=tiles_before)
            launch(20, tiles=200)
        return cluster.timeline.query("kind == 'kernel'").end_us.tolist()

    assert end_us(True) == pytest.approx(end_us(False), rel=0.01)


@pytest.mark.parametrize("replayed", [False, True])
@pytest.mark.parametrize(("blocks", "dram_gb_s", "ratio"), [(2, 9000, 1), (40, 9000, 2), (20, 300, 2)])
def test_two_streams_share_cores_and_dram(blocks, dram_gb_s, ratio, replayed):
    hw = {"dram.bandwidth_gb_s": dram_gb_s}
    (cluster, device), single = one_card(hw), alone(blocks, hw)
    for stream in (device.stream(), device.stream()):
        with stream:
            stream.replay(single) if replayed else launch(blocks)
    assert cluster.time_us == pytest.approx(ratio * single.time_us, rel=0.1)
    first, second = cluster.timeline.query("kind == 'kernel'").itertuples()
    assert second.start_us == (first.end_us if blocks == 40 else first.start_us)


def test_eager_work_waits_for_the_host_and_a_graph_does_not():
    hw = {"host.launch_us": 20, "host.graph_launch_us": 30, "host.task_gap_us": 1}
    (eager, _), (graph, _) = one_card(hw), one_card(hw)
    stream = eager.devices[0].stream()
    for _ in range(10):
        stream.hold("short", 5)
    with graph.graph(), graph.devices[0].stream() as stream:
        for _ in range(10):
            stream.hold("short", 5)
    assert (eager.time_us, graph.time_us) == pytest.approx((10 * 20 + 6, 30 + 10 * 6))


def test_a_collective_overlaps_with_a_kernel_and_slows_it():
    hw = {"dram.bandwidth_gb_s": 600}
    (cluster, device), single = one_card(hw), alone(40, hw)
    cluster.communicator().all_reduce(placeholder(2**23), device.stream("comm"))
    with device:
        run = launch(40, device.stream("compute"))
    times = cluster.timeline.set_index("kind")["time_us"]
    assert cluster.time_us == pytest.approx(max(times["collective"], times["kernel"]))
    assert run.time_us > 1.03 * single.time_us
    labels = [label.get_text() for label in cluster.plot(offscreen_axes()).get_yticklabels()]
    assert labels == ["0: host", "0: comm", "0: compute"]


def test_copies_queue_on_pcie_in_each_direction():
    cluster, device = one_card({"host.to_device_gb_s": 10, "host.to_host_gb_s": 20, "host.copy_latency_us": 4})
    host, on_device = placeholder(10**6, "int8"), [device.malloc(10**6, "int8") for _ in range(3)]
    copies = [device.stream().copy(array, host) for array in on_device[:2]]
    copies.append(device.stream().copy(placeholder(10**6, "int8"), on_device[2]))
    cluster.synchronize()
    assert [copy.end_us for copy in copies] == pytest.approx([104, 208, 54])


def test_memory_has_a_capacity():
    device = npusim.Device(timing_only=True, hw={"dram.size_gib": 1})
    first = device.malloc(768 * 2**20, "int8")
    with pytest.raises(InputError, match=r"out of memory by 256\.0 MiB"):
        device.malloc(2**28)
    device.free(first)
    device.malloc(2**29)
    assert (device.heap.used_bytes, device.heap.peak_bytes) == (0, 2**30)
    with pytest.raises(InputError, match="only once"):
        device.free(first)


@pytest.mark.parametrize("order", ["nothing", "event", "host", "early event"])
def test_streams_that_share_an_array_need_an_order(order):
    x, y, z = (np.full(2 * TILE, value, np.float32) for value in (1, 0, 0))
    with npusim.Device() as device:
        first, second = device.stream(), device.stream()
        early = first.record()
        double[1, first](x, y, 1)
        double[1, second](x[TILE:], y[TILE:], 1)  # the other half is no race
        if order == "host":
            first.synchronize()
        elif order != "nothing":
            second.wait(first.record() if order == "event" else early)
        if order in ("event", "host"):
            double[2, second](y, z, 1)
            assert (z == 4).all()
        else:
            with pytest.raises(KernelError, match=r"reads 'x', which double on stream 'stream 1' .* writes"):
                double[2, second](y, z, 1)
            assert not z.any()
        device.synchronize()


def test_interleaved_rows_do_not_race():
    argument = ArrayUse.whole("x", placeholder(4096, "int8"), True).argument

    def rows(first, burst):
        return ArrayUse(argument, True, first, first + 3 * 128 + burst, [first], ((4, 128),), burst)

    assert [rows(0, burst).overlaps(rows(64, 64)) for burst in (64, 65)] == [False, True]
    assert [rows(64, burst).overlaps(rows(0, 64)) for burst in (64, 65)] == [False, True]


def test_a_workload_with_streams_takes_its_overlapped_time(tmp_path):
    @npusim.workload
    def pair(host):
        with npusim.Device.current().graph():
            for _ in range(2):
                launch(2, npusim.Device.current().stream())

    run = npusim.run(pair, timing_only=True)
    assert run.time_us == pytest.approx(alone(2).time_us, rel=0.05)
    run.save(tmp_path / "pair.npusim")
    assert npusim.Run.load(tmp_path / "pair.npusim").time_us == pytest.approx(run.time_us)
    assert "double" in str(run.explain())
    run.export(tmp_path / "out")


@pytest.fixture
def session():
    assert acl.init(system="2x910b", hw={"dram.size_gib": 1}) == 0
    yield
    assert acl.finalize() == 0
    assert npusim.Device.innermost() is None


def test_an_acl_program(session):
    data = np.arange(TILE, dtype=np.float32)
    size, rt = data.nbytes, acl.rt
    assert rt.set_device(1) == 0
    (x, _), (y, _), (out, _), (stream, _) = (
        rt.malloc(size, 0),
        rt.malloc(size, 0),
        rt.malloc_host(size),
        rt.create_stream(),
    )
    (start, _), (end, _) = rt.create_event(), rt.create_event()
    assert rt.get_mem_info(0) == (2**30 - 2 * size, 2**30, 0)
    assert rt.memcpy(x, size, acl.util.bytes_to_ptr(data.tobytes()), size, 1) == 0
    assert rt.memset_async(x + 4, 4, 0, 4, stream) == rt.record_event(start, stream) == 0
    run = double[1, stream](acl.as_array(x, TILE, "float32"), acl.as_array(y, TILE, "float32"), 1)
    assert rt.record_event(end, stream) == rt.memcpy_async(out, size, y, size, 2, stream) == 0
    while rt.query_event_status(end) == (0, 0):
        pass
    assert rt.synchronize_stream(stream) == 0
    data[1] = 0
    assert acl.util.ptr_to_bytes(out, size) == (2 * data).tobytes()
    assert run.time_us <= 1000 * rt.event_elapsed_time(start, end)[0] < 100
    assert rt.free(x) == rt.free_host(out) == rt.destroy_stream(stream) == rt.reset_device(1) == 0
    assert acl.cluster().devices[1].heap.used_bytes == 0


def test_acl_reports_errors_by_code(session):
    rt = acl.rt
    assert (rt.malloc(8, 0), rt.set_device(2), rt.set_device(0), acl.init()) == ((0, 107002), 107001, 0, 100002)
    assert rt.malloc(2**31, 0) == (0, 207001)
    assert "out of memory by 1,024.0 MiB" in acl.get_recent_err_msg()
    (device, _), (host, _) = rt.malloc(8, 0), rt.malloc_host(16)
    assert rt.memcpy(device, 16, host, 16, 1) == rt.memcpy(device, 8, host, 8, 2) == rt.free(host) == 107000
    assert (rt.free(device), rt.free(device), rt.synchronize_stream(5)) == (0, 107000, 107000)


def test_acl_handles_die_with_their_objects(session):
    rt = acl.rt
    assert rt.get_mem_info(0) == (0, 0, 107002)
    assert acl.get_recent_err_msg().startswith("get_mem_info: no device is set")
    assert acl.get_recent_err_msg() is None
    (context, _), (event, _) = rt.create_context(1), rt.create_event()
    assert (rt.set_device(0), rt.set_context(context), rt.get_device()) == (0, 0, (1, 0))
    assert (rt.record_event(event, 0), rt.synchronize_event(event), rt.reset_event(event, 0)) == (0, 0, 0)
    assert rt.synchronize_event(event) == 107000
    assert rt.destroy_event(event) == rt.destroy_context(context) == 0
    assert rt.record_event(event, 0) == rt.destroy_event(event) == rt.set_context(context) == 107000


@pytest.mark.parametrize("cards", [1, 2])
def test_acl_starts_on_the_open_device(cards):
    with npusim.Device("310p3") if cards == 1 else Cluster("2x310p").devices[1] as device:
        assert (acl.init(), acl.rt.get_device_count(), acl.get_soc_name()) == (0, (cards, 0), "Ascend310P3")
        assert acl.cluster() is device.cluster
        assert acl.finalize() == 0


def test_a_collective_never_speeds_a_kernel_up():
    def time_us(overlapped):
        cluster, device = one_card()
        if overlapped:
            cluster.communicator().all_reduce(placeholder(2**23), device.stream())
        with device.stream():
            matmul(placeholder((16, 8192)), placeholder((8192, 16384)))
        cluster.synchronize()
        return cluster.activities[-1].time_us

    assert 1 < time_us(True) / time_us(False) < 1.3  # the links take about a sixth of DRAM's bandwidth
