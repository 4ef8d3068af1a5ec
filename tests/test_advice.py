"""The advice of `explain`, against what the fix of each slow kernel really gains."""

import random
import re

import pytest
import slow_cases
from slow_cases import CASES

import npusim
from npusim import cpp
from npusim.adv.tiling import CPP_FIELD_NAMES

LANGUAGES = ("python", "cpp")


def assert_gain_is_real(advice, slow, fixed):
    """Both ways to state a gain hold to within 15%."""
    assert slow.time_us / fixed.time_us > 1.1
    assert advice.speedup == pytest.approx(slow.time_us / fixed.time_us, rel=0.15)
    assert slow.time_us - advice.time_us == pytest.approx(slow.time_us - fixed.time_us, rel=0.15)


@pytest.mark.parametrize("language", LANGUAGES)
@pytest.mark.parametrize("name", CASES)
def test_the_first_advice_names_the_fix_and_its_gain(name, language):
    case = CASES[name]
    slow = case.run(language, **case.slow)
    first = slow.explain().advice.iloc[0]
    fixed = case.run(language, **case.slow | (case.fix or first.settings))
    assert first.change == case.change
    for knob in case.knobs:
        knob = CPP_FIELD_NAMES.get(knob, knob) if language == "cpp" else knob
        assert knob in first.action
        assert case.fix is None or first.settings[knob] == case.fix[knob]
    assert_gain_is_real(first, slow, fixed)
    assert case.change not in list(fixed.explain().advice.change)


@pytest.mark.parametrize("name", CASES)
def test_a_saved_run_gets_the_same_advice_or_none(name, tmp_path):
    """Without a simulation, only a large and plain fault is named."""
    case = CASES[name]
    case.run("python", **case.slow).save(tmp_path / "slow")
    advice = npusim.load(tmp_path / "slow").explain().advice
    assert case.change in list(advice.change) or (advice.empty and name in NEED_A_SIMULATION)
    assert advice.time_us.isna().all()


NEED_A_SIMULATION = {
    "an invariant operand", "an order that misses L2", "a synchronous Matmul", "a synchronous Matmul of many tiles",
    "a flag that the queues make needless", "a needless barrier of all cores", "inputs that crowd L2",
}  # fmt: skip


@pytest.mark.parametrize("settings", [{"reach": 1}, {"has_flag": 1}])
def test_a_wait_that_prevents_a_race_is_not_called_needless(settings):
    assert "no needless wait" not in list(slow_cases.passed_on("python", **settings).explain("all").advice.change)


@pytest.mark.parametrize(("language", "config"), [("python", "get_mdl_config()"), ("cpp", "CFG_MDL")])
def test_the_mdl_template_is_named_in_the_kernels_language(language, config):
    first = slow_cases.product(language, IS_MDL=False).explain().advice.iloc[0]
    assert first.settings == {"matmul_config": config}
    assert config in first.action


PASSED_DOWN = """
#include "kernel_operator.h"
using namespace AscendC;
constexpr int kDepth = 2;
constexpr int kLength = 8192;

template <typename T, int DEPTH>
class Kernel {
public:
    __aicore__ inline void Init(GM_ADDR x, GM_ADDR y, uint32_t length) {
        in.SetGlobalBuffer((__gm__ T*)x); out.SetGlobalBuffer((__gm__ T*)y); this->length = length;
        pipe.InitBuffer(queue, DEPTH, this->length * sizeof(T));
    }
    __aicore__ inline void Process() {
        for (uint32_t start = GetBlockIdx() << 18; start < (GetBlockIdx() + 1) << 18; start += length) {
            auto tile = queue.template AllocTensor<T>();
            DataCopy(tile, in[start], length);
            queue.EnQue(tile);
            tile = queue.template DeQue<T>();
            DataCopy(out[start], tile, length);
            queue.FreeTensor(tile);
        }
    }
    TPipe pipe; TQueBind<TPosition::VECIN, TPosition::VECOUT, 1> queue; GlobalTensor<T> in, out; uint32_t length;
};

__global__ __vector__ void copy(GM_ADDR x, GM_ADDR y) {
    Kernel<half, kDepth> kernel;
    kernel.Init(x, y, kLength);
    kernel.Process();
}
"""


@pytest.mark.parametrize(("name", "slow_value"), [("kDepth", 1), ("kLength", 256)])
def test_a_constant_is_named_through_the_parameters_that_pass_it_on(name, slow_value, tmp_path):
    def run(constants):
        path = tmp_path / "copy.cpp"
        path.write_text(re.sub(rf"{name} = \d+", f"{name} = {slow_value}", PASSED_DOWN))
        with npusim.Device(timing_only=True):
            return cpp.load(path, constants=constants).copy[8](npusim.placeholder(2**21), npusim.placeholder(2**21))

    slow = run({})
    first = slow.explain().advice.set_index("change").drop("more cores", errors="ignore").iloc[0]
    assert list(first.settings) == [name]
    assert_gain_is_real(first, slow, run(first.settings))


@pytest.mark.parametrize("language", LANGUAGES)
def test_a_scalar_read_is_named_as_the_root_of_a_late_load(language):
    problem = slow_cases.normalise(language).explain().advice.problem[0]
    read, load = ("get_value", "data_copy") if language == "python" else ("GetValue", "DataCopy")
    assert problem.startswith(f"{read} at slow_kernels.")
    assert f"the next tile's {load} at" in problem


@pytest.mark.parametrize("language", LANGUAGES)
def test_a_second_buffer_that_does_not_fit_comes_with_half_the_tile(language):
    """Two queues of 64 KiB leave 64 KiB of UB."""
    slow = slow_cases.stream(language, BUFFER_NUM=1, TILE_LENGTH=16384)
    first = slow.explain().advice.iloc[0]
    assert first.settings == {"BUFFER_NUM": 2, "TILE_LENGTH": 8192}
    assert_gain_is_real(first, slow, slow_cases.stream(language, **first.settings))


@pytest.mark.parametrize(
    ("name", "params", "settings"),
    [
        ("add", {"length": 2**22, "cores": 40, "tile": 128}, {"tile"}),
        ("add", {"length": 2**22, "cores": 4, "tile": 16384}, {"cores"}),
        ("add", {"length": 2**26, "tile": 16384}, {"bypass_l2"}),
        ("gelu", {"shape": 2**23, "buffers": 1}, {"buffers"}),
        ("matmul", {"m": 2560, "n": 2048, "k": 2048, "l1_buffers": 1}, {"l1_buffers"}),
        ("matmul", {"m": 2560, "n": 2048, "k": 2048, "l0_buffers": 1}, {"l0_buffers"}),
        ("matmul_cpp", {"m": 2560, "n": 2048, "buffers": 1}, {"buffers"}),
        ("sinh_cpp", {"length": 40 * 2**16, "cores": 40, "tile_num": 256}, {"tile_num"}),
        ("sinh_cpp", {"length": 40 * 2**17, "cores": 40, "tile_num": 16, "buffers": 1}, {"buffers"}),
    ],
)
def test_a_workload_is_told_its_own_parameter(name, params, settings):
    slow = npusim.run(name, timing_only=True, **params)
    first = slow.explain().advice.iloc[0]
    assert first.settings.keys() >= settings
    assert_gain_is_real(first, slow, npusim.run(name, timing_only=True, **params | first.settings))


@pytest.mark.parametrize("language", LANGUAGES)
def test_the_librarys_own_instructions_are_not_blamed(language):
    """On a 310P, a Matmul has barriers and waits for buffers, and its vector instructions are auto-synchronised."""
    why = slow_cases.shallow_product(language, chip="310p3", base_k=64, step_k_a=2, step_k_b=2).explain("all")
    assert {"pipe_barrier", "auto_barrier"} & set(why.run.timeline.name)
    assert why.barriers.empty
    assert set(why.advice.change) <= {"another cube tiling", "a larger base tile", "an even split"}
    assert not why.what_ifs.change.str.contains("buffer|auto-sync|no pipe_barrier").any()


@pytest.mark.parametrize("language", LANGUAGES)
def test_a_base_tile_for_which_ub_has_no_room_is_not_advised(language):
    why = slow_cases.fused(language, IS_SYNC=False).explain()
    assert why.advice.empty
    assert "would then not fit" in " ".join(str(why).split())


def test_a_kernel_at_the_limit_of_dram_gets_no_advice():
    why = npusim.run("add", length=2**26, tile=16384, bypass_l2=True, timing_only=True).explain()
    assert why.advice.empty
    assert "What limits it is DRAM bandwidth." in " ".join(str(why).split())


def test_a_block_count_that_changes_the_work_is_not_given():
    """Each block takes a given number of tiles, so more blocks would only do more work."""
    advice = slow_cases.doubled("python", block_dim=8, tiles=160).explain().advice.iloc[0]
    assert (advice.change, advice.settings) == ("more cores", {})


def random_run(seed):
    choose = random.Random(seed).choice
    chip = choose(["910b3", "910b3", "310p3"])
    shape = {"m": choose([100, 512, 1280]), "n": choose([256, 1000]), "k": choose([64, 768])}
    vector = {"cores": choose([1, 3, 8]), "buffers": choose([1, 2])}
    name, params = choose([
        ("add", {"length": choose([2**16, 10**6]), "tile": choose([256, 8192]), **vector}),
        ("sinh", {"length": 2**17, "tile_num": choose([4, 32]), **vector}),
        ("softmax", {"rows": choose([64, 700]), "columns": choose([100, 4096]), **vector}),
        ("gelu", {"shape": choose([10**5, 2**21]), "buffers": choose([1, 2])}),
        ("matmul", {**shape, "l1_buffers": choose([1, 2]), "l0_buffers": choose([1, 2])}),
        ("matmul_relu", {**shape, "slots": choose([1, 2])}),
        (None, {"passes": choose([0, 9, 30]), "has_barrier": choose([0, 1]), "BUFFER_NUM": choose([1, 2])}),
    ])  # fmt: skip
    if name is None:
        return slow_cases.stream("python", block_dim=choose([8, 40]), length=2**20, chip=chip, **params)
    return npusim.run(name, chip, timing_only=True, cache=choose(["cold", "warm"]), **params)


def test_a_stated_bound_is_never_beaten():
    stated = 0
    for seed in range(64):
        run = random_run(seed)
        why = run.explain("all")
        assert (why.bound_us is None) == ("cannot take less" not in why.verdict)
        if why.bound_us:
            stated += 1
            everything = run.what_if(without=["waits", "latency", "bank conflicts"], warm=True)
            assert why.bound_us <= min(run.time_us, everything.time_us, *why.what_ifs.time_us, *why.advice.time_us), (
                seed
            )
    assert stated >= 8


def test_a_long_run_leaves_what_ifs_out_unless_all_are_asked_for(monkeypatch):
    monkeypatch.setattr("npusim.result.whatif._EFFORT", 0)
    run = slow_cases.stream("python", BUFFER_NUM=1)
    assert run.explain().advice.speedup[0] > 1.2
    assert run.explain().what_ifs.empty
    assert "Left out to save time" in str(run.explain())
    assert "Left out" not in str(run.explain("all"))
    with pytest.raises(npusim.InputError, match='True, False or "all"'):
        run.explain("some")
