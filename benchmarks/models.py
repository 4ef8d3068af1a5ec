"""CPU time of whole models, timing only and imports included, in yardsticks."""

import compileall
import subprocess
import sys
import time
from pathlib import Path

from yardstick import yardstick

TARGET_YARDSTICKS = {"ResNet-50": 15, "Qwen3-14B": 15, "DeepSeek-V3": 40}
CASES = [
    ("ResNet-50", "310p3", {"batch": 1}),
    ("ResNet-50", "310p3", {"batch": 64}),
    ("ResNet-50", "910b3", {"batch": 64}),
    ("Qwen3-14B", "910b4-1", {"batch": 1, "input": 1024, "output": 128}),
    ("Qwen3-14B", "910b4-1", {"batch": 128, "input": 2048, "output": 128}),
    ("Qwen3-14B", "910b3", {"batch": 32, "input": 1024, "output": 128, "tp": 8}),
    ("DeepSeek-V3", "910b2", {"batch": 128, "tp": 8, "ep": 32, "quantization": "w8a8_dynamic"}),
]


def time_case(number: int) -> None:
    sys.path.append(str(Path(__file__).parent.parent))  # for validation/, which is not installed
    began, (name, chip, settings) = time.process_time(), CASES[number]
    from npusim.graph import model
    from validation.architectures import DEEPSEEK_V3, QWEN3_14B, resnet

    configs = {"Qwen3-14B": QWEN3_14B, "DeepSeek-V3": DEEPSEEK_V3}
    model(configs.get(name) or resnet(50), chip, **settings).summary()
    print(time.process_time() - began)


def main() -> int:
    compileall.compile_dir(Path(__file__).parent.parent / "npusim", quiet=1)  # as pip does when it installs
    missed = False
    for number, (name, chip, settings) in enumerate(CASES):
        unit = yardstick()
        # In a process of its own, so that it finds no kernel already staged.
        taken = float(subprocess.check_output([sys.executable, __file__, str(number)])) / unit
        missed |= taken > TARGET_YARDSTICKS[name]
        print(f"{name} on {chip} {settings}: {taken:.1f} yardsticks of {unit:.3f} s; target {TARGET_YARDSTICKS[name]}")
    return int(missed)


if __name__ == "__main__":
    sys.exit(time_case(int(sys.argv[1])) if sys.argv[1:] else main())
