# Each die counts as a card. No collective has been measured on such a system. docs/systems.md explains each key.
format_version: 1
description: One Atlas A3 server, eight modules of two dies on HCCS switches

sources:
  topology: Huawei's hardware notes, github.com/hicann/shmem at 643bfb7
  model: Huawei's performance model, github.com/Ascend/msmodeling at 84fec85
  pairs: Transfers of 2 MiB between two dies, github.com/hicann/hixl at 9ed283b
  scaled: The 224 GB/s of Huawei's performance model, times the share of its peak that HCCS reaches between two dies
  borrowed: Taken from a 910B3 server

chip: a3
cards: 16
cards_per_server: {value: 16, confidence: documented, source: topology}
cards_per_module: {value: 2, confidence: documented, source: topology}

host:
  confidence: assumed
  source: borrowed
  launch_us: 20
  collective_us: 129
  graph_launch_us: 20
  task_gap_us: 0.1
  framework_op_us: 39
  serving_step_us: 500
  to_device_gb_s: 24.8
  to_host_gb_s: 27.6
  copy_latency_us: 10

dma: {copy_gb_s: 448, copy_latency_us: 5.7, confidence: assumed, source: borrowed}

module:
  confidence: assumed
  source: borrowed
  kind: {value: sio, confidence: documented, source: topology}
  link_gb_s: {value: 184, source: scaled}
  card_gb_s: {value: 184, source: scaled}
  latency_us: {value: 0.2, confidence: documented, source: model}
  handshake_us: 2
  reduce_rate_ratio: 0.69
  unaligned_rate_ratio: 0.67

inside:
  confidence: assumed
  source: borrowed
  kind: {value: hccs_switch, confidence: documented, source: topology}
  link_gb_s: {value: 161, confidence: measured, source: pairs}
  card_gb_s: {value: 161, confidence: measured, source: pairs}
  latency_us: {value: 0.5, confidence: documented, source: model}
  handshake_us: 2
  reduce_rate_ratio: 0.69
  unaligned_rate_ratio: 0.67

# The servers of one supernode are joined by a second level of switches.
across:
  confidence: assumed
  source: borrowed
  kind: {value: hccs_switch, confidence: documented, source: model}
  link_gb_s: {value: 161, source: As inside a server}
  card_gb_s: {value: 161, source: As inside a server}
  latency_us: {value: 5.5, confidence: documented, source: model}
  handshake_us: {value: 5.5, source: Taken to cost one small message}
  reduce_rate_ratio: 0.69
  unaligned_rate_ratio: 0.67

hccl:
  confidence: assumed
  source: borrowed
  buffer_mib: 200
  slice_alignment_bytes: 16384
  small_all_reduce_kib: 256
  small_all_reduce_graph_kib: 64
  pipeline_all_reduce_kib: 1024
  pipeline_gather_kib: 32
