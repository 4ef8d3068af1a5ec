# No copy or collective has been measured on such a system. docs/systems.md explains each key.
format_version: 1
description: One server with four 310P cards on PCIe Gen4 x16

sources:
  profiles: Profiles of a 310P3, github.com/ychy7001/ascend310p-llm at f36f9ce
  library: Thresholds in HCCL's source of mid-2025, github.com/yzh1703456/cann-hccl at 9aeddc0
  borrowed: Taken from a 910B3 server, whose host link is also PCIe Gen4 x16
  unmeasured: No public value was found

chip: 310p3
cards: 4
cards_per_server: {value: 8, confidence: documented, source: An Atlas 800 model 3000 holds four cards of two chips}

host:
  confidence: assumed
  source: borrowed
  launch_us: 20
  collective_us: 129
  graph_launch_us: 20
  task_gap_us: {value: 0.08, confidence: measured, source: profiles}
  framework_op_us: 39
  serving_step_us: 500
  to_device_gb_s: 24.8
  to_host_gb_s: 27.6
  copy_latency_us: 10

dma:
  copy_gb_s: {value: 87, confidence: measured, source: profiles}
  copy_latency_us: {value: 5.7, confidence: assumed, source: borrowed}

inside:
  confidence: assumed
  source: unmeasured
  kind: pcie
  link_gb_s: {value: 24.8, source: borrowed}
  card_gb_s: {value: 24.8, source: borrowed}
  latency_us: 3
  handshake_us: 3
  reduce_rate_ratio: 0.69
  unaligned_rate_ratio: 1

hccl:
  confidence: assumed
  source: borrowed
  buffer_mib: 200
  slice_alignment_bytes: 128
  small_all_reduce_kib: {value: 256, confidence: documented, source: library}
  small_all_reduce_graph_kib: {value: 256, confidence: documented, source: library}
  pipeline_all_reduce_kib: 1024
  pipeline_gather_kib: 32
