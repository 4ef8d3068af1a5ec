import csv
import json
import subprocess
import sys

import pytest

import npusim
from npusim import InputError
from npusim.ops.attention import flash_attention
from npusim.ops.vendor import VendorDevice
from npusim.replay.profile import read_profile
from npusim.replay.row import TensorSpec

HEADER = "OP Type,Input Shapes,Input Data Types,Output Shapes,Block Dim,Task Duration(us)"
ADD = 'Add,"1024,512;1024,512",FLOAT16;FLOAT16,"1024,512"'
PLAIN = f'{HEADER}\n{ADD},8,1234.5\nRelu,"64",FLOAT,"64",,\n'


@pytest.fixture
def profile(tmp_path):
    def write(*lines, name="profile.csv"):
        (tmp_path / name).write_text("\n".join(lines), encoding="utf-8", newline="")
        return tmp_path / name

    return write


def times(*arguments, **keywords):
    return list(npusim.replay(*arguments, **keywords)["Predicted(us)"])


def test_reads_the_profilers_own_spelling(profile):
    header = "Type,Task Type,Duration(us),Block Num,Input Shapes,Input Data Types,Input Formats,Output Shapes"
    (entry,) = read_profile(
        profile(header, 'Mul,AI_VECTOR_CORE,2.5\t,40,"""4,8;;""",DT_BF16;FLOAT;DT_UNDEFINED,NCL;ND,"""4,8"""')
    )
    assert entry.row.input_tensors == (TensorSpec((4, 8), "bfloat16", "NCL"), TensorSpec((), "float32"), None)
    assert (entry.row.output_tensors, entry.row.blocks, entry.measured_us) == (
        (TensorSpec((4, 8), "bfloat16"),),
        40,
        2.5,
    )


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + PLAIN.replace("\n", "\r\n"),
        "算子耗时,,\n\n" + PLAIN.replace("\nRelu", f"\n,,,,,\n{HEADER}\nRelu"),
        PLAIN.replace(HEADER, HEADER.upper().replace(",", " , ")).replace("FLOAT16", " float16"),
        PLAIN.replace("1234.5", '"1,234.5"').replace(",8,", ",8.0,").replace("1024,512", "1024，512"),
        PLAIN.replace("\nAdd", "\n,,,,,us\nAdd") + "Total,,,,,1234.5",
        f"```csv\n{PLAIN}```\n",
        PLAIN.replace("1234.5", "1.2345e3").replace(",,\n", ",N/A,N/A\n"),
        HEADER.replace(",", ";") + '\nAdd;"1024,512;1024,512";"FLOAT16;FLOAT16";1024,512;8;1234,5\nRelu;64;FLOAT;64',
    ],
)
def test_a_file_as_people_save_it_reads_the_same(profile, text):
    clean, saved = ([(e.row, e.measured_us) for e in read_profile(profile(t))] for t in (PLAIN, text))
    assert saved == clean
    assert [measured for _, measured in saved] == [1234.5, None]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no header"),
        (HEADER, "no rows"),
        ("OP Type,Task Duration(us)\nAdd,1", "no column 'Input Shapes'"),
        (f"{HEADER},Block Dim\n{ADD},1,1,2", "'Block Dim' is there twice"),
        (PLAIN.replace("1234.5", "fast"), "line 2: the duration must be a number"),
        (PLAIN.replace("1234.5", '"1,234"'), "line 2: .* reads two ways"),
        (PLAIN.replace('"64",FLOAT', '"6a",FLOAT'), "line 3: Input Shapes must be like"),
        (PLAIN.replace('"1024,512",8', "1024,512,8"), "line 2: 7 cells under a header of 6"),
        (f'{HEADER}\nRelu,64,FLOAT,"64', "line 2: .*quote"),
        (f"{HEADER},Chip\n{ADD},,,910z", "line 2: unknown chip '910z'"),
        (f"{HEADER},Cache\n{ADD},,,hot", "line 2: unknown cache state 'hot'"),
        (f"{HEADER},Attributes\n{ADD},,,axis=1", "line 2: Attributes must be a JSON object"),
    ],
)
def test_bad_files_name_the_cause_and_the_line(profile, text, message):
    with pytest.raises(InputError, match=message):
        npusim.replay(profile(text))


ATTENTION = 'FlashAttentionScore,"1,2,64,64;1,2,64,64;1,2,64,64",FLOAT16;FLOAT16;FLOAT16,"1,2,64,64"'
SOFTMAX, TRANSPOSE = 'Softmax,"64,64",FLOAT16,"64,64"', 'Transpose,"4,8,16",FLOAT16,"8,4,16"'
GROUPED = 'GroupedMatmul,"64,32;2,32,128",FLOAT16;FLOAT16,"64,128"'
POOL = 'MaxPool,"1,1,8,8,16",FLOAT16,"1,1,4,4,16"'


@pytest.mark.parametrize(
    ("row", "name", "right", "mistakes"),
    [
        (ATTENTION, "causal", False, ["false", None, 2]),
        (ATTENTION, "layout", "bnsd", ["BNDS", 1]),
        (ATTENTION, "num_heads", 2, [0, "2", [1, 2]]),
        (SOFTMAX, "axis", -2, ["x", 2, -3, 0.5, True]),
        (TRANSPOSE, "perm", [1, 0, -1], [3, [0, 0, 1], [0, 2, 1]]),
        (GROUPED, "group_sizes", [64, 0], [[1, 2], [64], [65, -1]]),
        (GROUPED, "transpose_b", False, [True, "no"]),
        (POOL, "strides", [2, 2], [0, [1, 2, 2]]),
        (POOL, "pads", "valid", ["none", [0, 0, 0], -1]),
    ],
)
def test_a_mistake_in_an_attribute_is_an_error_at_its_line(profile, row, name, right, mistakes):
    def with_value(value, row=row):
        cell = json.dumps({name: value}).replace('"', '""')
        return profile(f"{HEADER},Attributes", ADD, f'{row},,,"{cell}"')

    assert list(npusim.replay(with_value(right)).Status) == ["simulated"] * 2
    for value in mistakes:
        with pytest.raises(InputError, match=f"line 3: .*{name[:3]}"):
            read_profile(with_value(value))
        assert len(read_profile(with_value(value, "Mystery" + row))) == 2


def test_measured_times_never_feed_a_prediction(profile):
    assert len(set(times(profile(HEADER, f"{ADD},8,1", f"{ADD},8,9999", f"{ADD},8,")))) == 1


def test_what_cannot_be_simulated_is_estimated_and_counted_apart(profile):
    odd = ["Mystery,1000000,FLOAT,1000000", "MatMulV2,5,FLOAT,5", "Add,-1;-1,FLOAT;FLOAT,-1", "Abs,8,COMPLEX64,8"]
    lines = [*odd, f"Relu,{10**15},FLOAT,{10**15}", "hcom_allReduce_,N/A,N/A,N/A", ADD]
    table = npusim.replay(profile(HEADER, *lines), hw={"dram.bandwidth_gb_s": 1000, "launch.task_us": 1})
    assert list(table["Status"]) == [
        "estimated",
        "estimated",
        "unpredictable",
        "estimated",
        "estimated",
        "unpredictable",
        "simulated",
    ]
    assert table["Predicted(us)"][0] == 1 + 8  # 8 MB at 1 TB/s
    assert "dynamic" in table["Prediction note"][2]
    assert "do not fit" in table["Prediction note"][4]
    assert table.attrs["summary"]["simulated"]["time_us"] == pytest.approx(table["Predicted(us)"][6], abs=1e-3)


def test_block_dim_holds_until_the_profile_moves(profile):
    named = profile(f"{HEADER},Chip", f"{ADD},1,,910b3", f"{ADD},,,910b3", name="named.csv")
    one_core, free = times(named)
    assert one_core > 2 * free
    assert times(named, "910b3") == times(named, profile("extends: 910b3", name="mine.yaml")) == [one_core, free]
    assert len(set(times(named, "910b1"))) == 1

    bare = profile(HEADER, f"{ADD},1,", f"{ADD},,", *[f"{ADD},40,"] * 20)
    assert times(bare, "910b3")[0] == one_core
    for moved in (times(bare, "910b1"), times(bare, "310p3"), times(bare, "910b4", measured_on="910b3")):
        assert len(set(moved)) == 1


def test_chip_and_cache_apply_to_each_row(profile):
    product = 'MatMul,"16,4096;4096,4096",FLOAT16;FLOAT16,"16,4096",,'
    states = (f"{product},{chip},{cache}" for chip, cache in (("", "warm"), ("", ""), ("310p3", "")))
    warm, model, on_310p = times(profile(f"{HEADER},Chip,Cache", *states))
    weights_from_dram = 2 * 4096**2 / 1e3 / npusim.load_chip("910b3").dram.bandwidth_gb_s
    assert warm < model < on_310p
    assert model > weights_from_dram


def attention_row(q, k, outputs):
    return f'FlashAttentionScore,"{q};{k};{k};;;;2048,2048",FLOAT16;FLOAT16;FLOAT16;;;;BOOL,"{outputs}"'


@pytest.mark.parametrize(("batch", "tokens", "heads", "causal"), [(1, 4096, 5, 1), (8, 1024, 20, 1), (410, 256, 20, 0)])
def test_a_sampled_prefill_agrees_with_the_whole(profile, batch, tokens, heads, causal):
    shape = f"{batch},{tokens},{heads},128"
    row = attention_row(shape, shape, shape).replace("FlashAttentionScore", "PromptFlashAttention")
    row = row if causal else row.replace("2048,2048", "")
    table = npusim.replay(profile(HEADER, row), cache="cold")
    q, k, v = (npusim.placeholder((batch, tokens, heads, 128)) for _ in range(3))
    with VendorDevice(timing_only=True) as device, device.record() as runs:
        flash_attention(q, k, v, causal=bool(causal))
    assert "stands for the rest" in table["Prediction note"][0]
    assert table["Predicted(us)"][0] == pytest.approx(runs[0].time_us, rel=0.08)


def test_attentions_layout_is_inferred(profile):
    peaks = "2,4,384,8;2,4,384,8;;"
    forms = [("2,384,4,64", "2,384,2,64"), ("2,4,384,64", "2,2,384,64"), ("384,2,256", "384,2,128")]
    table = npusim.replay(profile(HEADER, *(attention_row(q, k, peaks + q) for q, k in forms)))
    cube = table["Predicted aic_mac_time(us)"]
    assert cube.min() == pytest.approx(cube.max(), rel=0.05)


def test_the_command_writes_the_same_rows_in_order(profile, tmp_path):
    source = profile(f"Name,{HEADER}", f"=cmd(),{ADD},8,100", "b,Mystery,4,FLOAT,4,,3", f"c,{ADD},8,200")
    command = [sys.executable, "-m", "npusim", "replay", source, "--json", "--jobs", "2", "--out", tmp_path / "out.csv"]
    summary = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    rows = list(csv.DictReader((tmp_path / "out.csv").read_text().splitlines()))
    assert [row["Name"] for row in rows] == ["'=cmd()", "b", "c"]
    assert [float(row["Predicted(us)"]) for row in rows] == times(source) == times(tmp_path / "out.csv")
    time_us = float(rows[0]["Predicted(us)"])
    assert 0 < float(rows[0]["Predicted aiv_mte2_time(us)"]) < time_us
    assert summary["simulated"]["mean_error"] == pytest.approx(1 - (time_us / 100 + time_us / 200) / 2, abs=1e-4)
    with pytest.raises(InputError, match="also an input"):
        npusim.replay(source, out=source)


def test_calibrate_recovers_a_card_without_the_rows_left_out(profile, tmp_path):
    shipped = npusim.load_chip("910b3")
    card = {"dram.bandwidth_gb_s": shipped.dram.bandwidth_gb_s * 0.7, "launch.task_us": shipped.launch.task_us * 2}
    rows = [f"Relu,{size},FLOAT,{size}," for size in (64, 2**23, 2**22, 2**24, 256, 128)]
    true = times(profile(HEADER, *rows), hw=card, cache="cold")

    def fit(measured, **options):
        source = profile(HEADER, *(f"{row},{us}" for row, us in zip(rows, measured)))
        return npusim.calibrate(source, keys=list(card), cache="cold", jobs=1, **options)

    found = fit(true, out=tmp_path / "card.yaml")
    assert (found.fit_rows, found.held_out_rows) == (4, 2)
    assert found.held_out_errors[1] < 0.02 < 0.1 < found.held_out_errors[0]
    saved = npusim.load_chip(tmp_path / "card.yaml")
    assert saved.dram.bandwidth_gb_s == pytest.approx(card["dram.bandwidth_gb_s"], rel=0.03)
    assert saved.provenance["launch.task_us"] == ("fitted", "profile.csv")
    spoilt = fit([us * (5 if number % 3 == 2 else 1) for number, us in enumerate(true)])
    assert spoilt.changes == found.changes
    assert spoilt.held_out_errors[1] == pytest.approx(0.8, abs=0.01)


@pytest.mark.parametrize(
    ("lines", "options", "message"),
    [
        ([HEADER, ADD], {}, "no row has a time"),
        ([HEADER, f"{ADD},8,5", f"{ADD},8,6"], {}, "needs 3 rows"),
        ([f"{HEADER},Chip", f"{ADD},8,5,910b3", f"{ADD},8,5,310p3"], {}, "choose one with --chip"),
        ([HEADER, f"{ADD},8,5"], {"out": "card.txt"}, "ends in .yaml"),
        ([HEADER, f"{ADD},8,5"], {"keys": ["dram.bandwith"]}, "did you mean 'dram.bandwidth_gb_s'"),
    ],
)
def test_calibrate_says_what_it_lacks(profile, lines, options, message):
    with pytest.raises(InputError, match=message):
        npusim.calibrate(profile(*lines), jobs=1, **options)


def test_a_profilers_folder_points_to_its_table(tmp_path):
    (tmp_path / "ASCEND_PROFILER_OUTPUT").mkdir()
    (tmp_path / "ASCEND_PROFILER_OUTPUT" / "kernel_details.csv").write_text(PLAIN)
    with pytest.raises(InputError, match=r"is a folder; give its table, such as .*OUTPUT.kernel_details\.csv"):
        npusim.replay(tmp_path)
