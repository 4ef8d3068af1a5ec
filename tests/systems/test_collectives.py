import json

import numpy as np
import pytest
from typer.testing import CliRunner

from npusim import InputError, placeholder
from npusim.cli import _app
from npusim.cli.collective import parse_sizes
from npusim.hardware.system import load_system
from npusim.system.cluster import Cluster
from npusim.system.collectives import algorithms, collective
from npusim.system.collectives.plans import ALGORITHMS

MB = 10**6
# Links of 10 and 5 GB/s, and nothing else that takes time, so that the vendor's formulas apply as they stand.
IDEAL = {
    "host.collective_us": 0, "host.task_gap_us": 0, "dma.copy_gb_s": 1e9, "dma.copy_latency_us": 0,
    "hccl.small_all_reduce_kib": 0, "hccl.buffer_mib": 200,
    **{
        f"{link}.{key}": value
        for link, rate, card in (("inside", 10, 70), ("across", 5, 5))
        for key, value in {
            "link_gb_s": rate, "card_gb_s": card, "latency_us": 3, "handshake_us": 0, "reduce_rate_ratio": 0.5,
            "unaligned_rate_ratio": 1,
        }.items()
    },
}  # fmt: skip
CASES = [(name, algorithm) for name, known in ALGORITHMS.items() if name != "send" for algorithm in (None, *known)]


def numpys_result(name, inputs, root):
    n = len(inputs)
    return {
        "all_reduce": lambda: [inputs.sum(0)] * n,
        "all_gather": lambda: [np.concatenate(inputs)] * n,
        "reduce_scatter": lambda: np.split(inputs.sum(0), n),
        "broadcast": lambda: [inputs[root]] * n,
        "all_to_all": lambda: [np.concatenate([np.split(x, n)[rank] for x in inputs]) for rank in range(n)],
    }[name]()


@pytest.mark.parametrize("system", ["1x910b", "8x910b", "6x910b", "3x3x910b", "4x2x910b", "11x910b", "5x310p"])
def test_every_algorithm_gives_numpys_result(system):
    cluster, random = Cluster(system, hw={"hccl.small_all_reduce_kib": 0}), np.random.default_rng(1)
    group = cluster.communicator()
    n = group.size
    for name, algorithm in CASES:
        length = int(random.integers(1, 40)) * (n if name in ("reduce_scatter", "all_to_all") else 1)
        inputs, root = random.integers(-999, 999, (n, length, 3), np.int32), int(random.integers(n))
        expected = numpys_result(name, inputs, root)
        options = {"root": root} if name == "broadcast" else {}
        results = getattr(group, name)(list(inputs.copy()), algorithm=algorithm, **options)
        np.testing.assert_array_equal(results, expected, f"{name} by {algorithm}")


@pytest.mark.parametrize("system", ["8x910b", "4x310p", "3x310p"])
def test_small_all_reduce_rounds_alike_on_all_ranks(system):
    group = Cluster(system).communicator()
    inputs = np.random.default_rng(2).normal(size=(group.size, 100)).astype(np.float16)
    results = np.array(group.all_reduce(list(inputs.copy())))
    assert (results == results[0]).all()
    np.testing.assert_allclose(results[0], inputs.astype(float).sum(0), atol=0.02)
    np.testing.assert_array_equal(group.all_reduce(list(inputs.copy()), op="max")[1], inputs.max(0))


@pytest.mark.parametrize(
    ("name", "system", "algorithm", "time_us"),
    [
        ("all_gather", "8x910b", "mesh", 3 + 100),
        ("reduce_scatter", "8x910b", "mesh", 3 + 200),
        ("all_reduce", "8x910b", "mesh", 6 + 300),
        ("broadcast", "8x910b", "mesh", 6 + 200),
        ("all_to_all", "8x910b", "mesh", 3 + 100),
        ("all_to_all", "8x910b", "pairwise", 7 * 103),
        ("all_reduce", "8x910b", "ring", 14 * 3 + 7 * 300),
        ("broadcast", "8x910b", "ring", 7 * 803),
        ("all_reduce", "8x910b", "halving_doubling", 6 * 3 + 7 * 300),
        ("broadcast", "8x910b", "halving_doubling", 3 * 803),
        ("all_gather", "5x910b", "nhr", 3 * 3 + 4 * 160),
        ("all_reduce", "2x4x910b", "ring", (6 + 3 * 200) + (6 + 3 * 200)),
        ("all_gather", "4x2x910b", "pipeline", 3 * 203 + 103),
        ("all_gather", "8x1x910b", "mesh", 7 * 203),  # one port carries the seven transfers in turn
        ("send", "2x1x910b", None, 3 + 1600),
    ],
)
def test_times_worked_out_on_paper(name, system, algorithm, time_us):
    result = collective(name, 8 * MB, system, algorithm=algorithm, hw=IDEAL)
    assert result.time_us == pytest.approx(time_us, rel=1e-4)


@pytest.mark.parametrize("system", ["8x910b", "3x4x910b", "4x310p"])
def test_one_card_stands_for_all(system):
    for name, algorithm in CASES:
        every, one = Cluster(system, timing_only=True), Cluster(system, like_cards=True)
        for cluster in (every, one):
            arrays = [placeholder(24 * 2**14) for _ in cluster.devices]
            getattr(cluster.communicator(), name)(arrays, algorithm=algorithm)
        assert one.time_us == pytest.approx(every.time_us), (name, algorithm)


def test_collectives_share_links_but_not_across_groups():
    def both(first, second):
        cluster = Cluster("4x910b", timing_only=True, hw=IDEAL)
        for cards in (first, second):
            streams = [cluster.devices[card].stream() for card in cards]
            cluster.communicator(cards).all_gather([placeholder(MB, "int8") for _ in cards], streams)
        return cluster.time_us

    assert (both([0, 1], [2, 3]), both([0, 1], [0, 1])) == pytest.approx((103, 206), rel=1e-4)


def test_each_round_of_the_buffer_pays_the_latencies_again():
    result = collective("all_gather", 1000 * 2**20, algorithm="ring", hw=IDEAL | {"hccl.buffer_mib": 1})
    assert result.time_us == pytest.approx(1000 * 7 * (3 + 2**17 / 1e4), rel=1e-4)


def test_a_collective_waits_for_its_last_rank():
    cluster = Cluster("2x910b", hw=IDEAL | {"host.launch_us": 0})
    streams = [device.stream() for device in cluster.devices]
    streams[1].hold("late", 500)
    sent = np.arange(MB // 4, dtype=np.int32)
    np.testing.assert_array_equal(cluster.communicator().send(sent, 0, 1, streams), sent)
    assert cluster.time_us == pytest.approx(603)


@pytest.mark.parametrize(
    ("name", "system", "size", "algorithm"),
    [
        ("all_reduce", "8x910b", "1G", "mesh"),
        ("all_reduce", "16x910b", "1M", "ring"),
        ("all_reduce", "64x910b", "1M", "nhr"),
        ("all_reduce", "64x910b", "64M", "pipeline"),
        ("all_gather", "64x910b", "2M", "pipeline"),
        ("all_reduce", "4x310p", "256K", "halving_doubling"),
        ("all_reduce", "4x310p", "1M", "ring"),
    ],
)
def test_hccls_choices(name, system, size, algorithm):
    assert collective(name, size, system).algorithm == algorithm


def test_the_check_notices_a_lost_transfer(monkeypatch):
    assert collective("all_reduce", "1M", "24x910b", algorithm="ring", check=True, dtype="bf16").correct
    ring = algorithms.GATHERS["ring"]
    monkeypatch.setitem(algorithms.GATHERS, "ring", lambda n: list(ring(n))[:-1])
    assert collective("all_reduce", "1M", "24x910b", algorithm="ring", check=True).correct is False


def test_the_command():
    def invoke(*arguments):
        return CliRunner().invoke(_app(["collective"]), ["collective", *arguments]).stdout

    header, *rows = invoke("AllGather", "--bytes", "1K..4K", "--check").splitlines()[1:]
    assert header == "data_size(Bytes): | aveg_time(us): | alg_bandwidth(GB/s): | check_result:"
    assert [(row.split()[0], row.split()[-1]) for row in rows] == [(s, "success") for s in ("1024", "2048", "4096")]
    printed = json.loads(invoke("all_reduce", "--bytes", "64MiB", "--json"))
    assert printed["time_us"] == collective("all_reduce", 2**26).time_us
    assert parse_sizes("1.6e3, 2 MB,1M..3MiB:1m,1k..16k:x4") == [
        1600,
        2 * MB,
        2**20,
        2**21,
        3 * 2**20,
        1024,
        4096,
        16384,
    ]


def test_a_users_system_file(tmp_path):
    (tmp_path / "slow.yaml").write_text("extends: 910b3\nclock_mhz: 900\n")
    (tmp_path / "rack.yaml").write_text("extends: 8x910b\nchip: slow.yaml\ncards: 32\nacross: {link_gb_s: 12}\n")
    system = load_system(tmp_path / "rack.yaml", hw={"dram.size_gib": 8, "dma.copy_gb_s": 7})
    assert (system.cards, system.chip.clock_mhz, system.across.link_gb_s) == (32, 900, 12)
    assert (system.chip.dram.size_gib, system.dma.copy_gb_s) == (8, 7)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (("all_reduce", "1M", "99999x910b"), {}, "from 1 to 2,048 cards"),
        (("all_reduce", "1M", "16x310p"), {}, "no link between servers"),
        (("all_reduce", "-1"), {}, "a size is from 1 byte"),
        (("all_reduce", "100G"), {}, "out of memory by"),
        (("all_reduce", "1G"), {"check": True}, "past the limit"),
        (("allreduc", "1M"), {}, "all_reduce"),
        (("broadcast", "1M"), {"root": 8}, "no rank 8"),
        (("all_to_all", "1M"), {"algorithm": "nhr"}, "pairwise"),
    ],
)
def test_bad_input(arguments, options, message):
    with pytest.raises(InputError, match=message):
        collective(*arguments, **options)
