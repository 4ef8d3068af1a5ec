"""Programs that launch kernels. Each checks its own result."""

import re
from pathlib import Path

import numpy as np
import pytest

import npusim
from npusim import cpp
from npusim.cpp.host import run_program
from npusim.cpp.source import Source
from npusim.errors import InputError, KernelError

PROGRAMS = Path(__file__).with_name("programs")


def run(*arguments, defines=(), block_dim=None, device=None):
    sources = [Source(PROGRAMS / name, defines) for name in ("scale_main.cpp", "scale_kernel.cpp")]
    device = device or npusim.Device("910b3")
    with device.record() as runs:
        return run_program(sources, arguments, device, block_dim), runs


@pytest.mark.parametrize("scenario", ["wrapper", "scalars", "small", "large", "memory"])
def test_arguments_reach_the_kernel(scenario, capsys):
    failure, runs = run(scenario)
    assert (failure, [launch.blocks for launch in runs], capsys.readouterr().err) == ("", [2], "")


def test_padding_in_an_output_is_no_error():
    failure, (launch,) = run("padded")
    assert (failure, [finding.severity for finding in launch.findings]) == ("", ["warning"])


def test_a_launch_takes_as_long_as_one_from_python():
    x = np.arange(256, dtype=np.float32)
    with npusim.Device("910b3"):
        alone = cpp.load(PROGRAMS / "scale_kernel.cpp").by_scalars[2](x, np.zeros_like(x), 256, 3.0, True)
    assert run("scalars")[1][0].cycles == pytest.approx(alone.cycles, abs=1)


def test_block_dim_replaces_the_block_count():
    failure, runs = run("wrapper", block_dim=8)
    assert (failure, runs[0].blocks) == ("", 8)


def test_a_cpu_debug_build_shares_its_memory_with_the_kernel():
    failure, runs = run(defines=["ASCENDC_CPU_DEBUG"])
    assert (failure, [launch.blocks for launch in runs]) == ("", [2, 4])


def test_a_graph_runs_its_captured_calls_each_time_for_one_dispatch():
    device = npusim.Device("910b3")
    failure, runs = run("graph", device=device)
    assert (failure, len(runs)) == ("", 3)
    dispatches = [activity.name for activity in device.cluster.activities if activity.kind == "host"]
    assert dispatches == ["host to device", "graph", "graph", "graph", "device to host"]


@pytest.mark.parametrize(("arguments", "defines"), [(["memory"], []), ([], ["ASCENDC_CPU_DEBUG"])])
def test_a_timing_only_device_has_the_tiling_data(arguments, defines):
    failure, runs = run(*arguments, defines=defines, device=npusim.Device("910b3", timing_only=True))
    assert "assertion" in failure and "scale_main.cpp:" in failure
    assert [launch.cycles for launch in runs] == [launch.cycles for launch in run(*arguments, defines=defines)[1]]


def test_a_copy_that_does_not_wait_for_the_kernel_is_a_race():
    with pytest.raises(KernelError, match=r"(?s)race.*by_large.*called from scale_main.cpp:\d+: fetch"):
        run("no wait")


@pytest.mark.parametrize(
    ("scenario", "message"),
    [
        ("too few", "takes 3 arguments, but is given 2"),
        ("plain call", "by_small is called as a function"),
    ],
)
def test_a_bad_launch_names_its_line(scenario, message):
    with pytest.raises(InputError, match=f'(?s){message}.*scale_main.cpp:.*"{scenario}"'):
        run(scenario)


def test_a_pointer_outside_device_memory_is_a_finding_where_it_is_used():
    with pytest.raises(KernelError, match=r"(?s)out_of_bounds.*not in live device memory.*scale_kernel.cpp"):
        run("host pointer")


def test_one_file_with_templates_prints_in_order(tmp_path, capsys):
    (tmp_path / "hello.asc").write_text("""
        #include <stdio.h>
        #include "acl/acl.h"
        #include "kernel_operator.h"
        template <int N> __global__ __vector__ void say(int number) { AscendC::printf("kernel %d\\n", N + number); }
        int inner() { say<10><<<1, 0>>>(1); return 2; }
        int main() {
            aclrtSetDevice(0);
            printf("before, ");
            say<20><<<2>>>(inner());
            puts("after");
            return 4;
        }""")
    assert run_program(Source(tmp_path / "hello.asc"), [], npusim.Device()) == "the program exits with 4"
    assert re.findall(r"before|kernel \d+|after", capsys.readouterr().out) == [
        "before", "kernel 11", "kernel 22", "kernel 22", "after"
    ]  # fmt: skip


def test_the_kernel_api_is_refused_in_host_code(tmp_path):
    (tmp_path / "wrong.cpp").write_text('#include "kernel_operator.h"\nint main() { return AscendC::GetBlockIdx(); }')
    with pytest.raises(InputError, match=r"host code calls the kernel API.*\n  wrong.cpp:2"):
        run_program(Source(tmp_path / "wrong.cpp"), [], npusim.Device())


CHINESE = """
#include "acl/acl.h"
#include "npusim/bridge.h"
int 别处(int);
struct 参数 { int 倍数; };
template <class T> __global__ void 缩放(T* 输出, 参数 设置) { 输出[0] = 设置.倍数 < 9 ? 基数 * 设置.倍数 : 别处(1); }
int main() {
    int *device, host = 0;
    aclInit(nullptr);
    aclrtSetDevice(0);
    aclrtMalloc((void**)&device, 4, ACL_MEM_MALLOC_HUGE_FIRST);
    缩放<int><<<1, nullptr, nullptr>>>(device, 参数{6});
    aclrtSynchronizeDevice();
    aclrtMemcpy(&host, 4, device, 4, ACL_MEMCPY_DEVICE_TO_HOST);
    return host != 42;
}
"""


def test_kernels_parameters_and_macros_may_have_chinese_names(tmp_path):
    path, out = tmp_path / "算子.cpp", np.zeros(1, np.int32)
    path.write_text(CHINESE, encoding="utf-8")
    assert run_program([Source(path, {"基数": 7})], (), npusim.Device("910b3"), None) == ""
    kernel = cpp.load(path, defines={"基数": 7})["缩放<int>"]
    kernel[1](输出=out, 设置={"倍数": 3})
    assert out[0] == 21
    with pytest.raises(KernelError, match="calls 别处,"):
        kernel[1](out, {"倍数": 9})


def test_a_large_struct_is_passed_without_a_long_compile(tmp_path):
    source = CHINESE.replace("int 倍数;", "int 倍数, unused[20000];")
    (tmp_path / "large.cpp").write_text(source, encoding="utf-8")
    assert run_program([Source(tmp_path / "large.cpp", {"基数": 7})], (), npusim.Device("910b3"), None) == ""
