# A board has one chip, whose own CPU is the host. None of its costs has been measured, so they are the 310P server's.
format_version: 1
extends: 4x310p
description: One board with a 310B

chip: 310b1
cards: 1
cards_per_server: {value: 1, confidence: documented, source: A board has one chip}

host:
  task_gap_us: {value: 0.08, confidence: assumed, source: Taken from a 310P}
  to_device_gb_s: {value: 22.7, confidence: assumed, source: "A copy within DRAM, which both sides share"}
  to_host_gb_s: {value: 22.7, confidence: assumed, source: "A copy within DRAM, which both sides share"}

dma:
  copy_gb_s: {value: 22.7, confidence: assumed, source: "Half of DRAM's bandwidth"}
