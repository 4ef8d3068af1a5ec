# One die of an Ascend910_9391 or 9392. Its platform file gives the 910B's cores, buffers and rates, so all else is inherited.
format_version: 1
extends: 910b3
description: Atlas A3, one die of 24 AI cores, 64 GiB
server: 16xa3

clock_mhz: {value: 1850, confidence: documented, source: platform}
cores:
  ai_cores: {value: 24, confidence: documented, source: platform}
