format_version: 1
extends: 910b4
description: Atlas A2, 20 AI cores, 64 GiB at 1.25 TB/s

l2:
  size_mib: {value: 168, confidence: documented, source: platform}
  bandwidth_gb_s: {value: 6300, confidence: documented, source: profiler}
dram:
  size_gib: {value: 64, confidence: assumed, source: Cards of this kind are reported with 64 GB; the platform file says 32 GiB}
  bandwidth_gb_s: {value: 1280, confidence: measured, source: "Large operators in the serving profiles of PyPI msopmodeling 1.0.9 sustain 1.25 TB/s"}
