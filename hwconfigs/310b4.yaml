# No measurement covers this chip.
format_version: 1
extends: 310b1
description: Atlas 200I DK A2 or Orange Pi AIpro of 8 TOPS, 1 coupled AI core

sources:
  same_time: As long as on the 310B1, whose clock is faster

clock_mhz: {value: 500, confidence: documented, source: platform}

l2:
  bandwidth_gb_s: {value: 128, confidence: documented, source: "256 bytes a cycle, in Huawei's platform file"}

dram:
  size_gib: {value: 8, confidence: assumed, source: The boards come with 4 to 16 GB}
  bandwidth_gb_s: {value: 22.6, confidence: assumed, source: "The 310B1's, times 8/17 as in Huawei's platform files"}
  latency_cycles: {value: 91, confidence: assumed, source: same_time}
  write_latency_cycles: {value: 77, confidence: assumed, source: same_time}
