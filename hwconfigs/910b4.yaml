format_version: 1
extends: 910b3
description: Atlas A2, 20 AI cores, 32 GiB at 0.8 TB/s

clock_mhz: {value: 1650, confidence: documented, source: profiler}
l2:
  size_mib: {value: 96, confidence: documented, source: platform}
  bandwidth_gb_s: {value: 5390, confidence: fitted, source: kernels}
dram:
  size_gib: {value: 32, confidence: documented, source: platform}
  bandwidth_gb_s: {value: 710, confidence: fitted, source: kernels}
