# docs/systems.md explains each key.
format_version: 1
description: One Atlas A2 server, eight 910B cards in a full HCCS mesh

sources:
  topology: Huawei's hardware notes, github.com/hicann/shmem at 643bfb7
  traces: Profiles of eight-card training steps, github.com/Ascend/msinsight at 4e16fca
  pairs: Bandwidth tests on a 910B3 server, github.com/ForceInjection/forceinjection.github.io at af2b0a2
  sweep: An hccl_test log of AlltoAll, github.com/superQCman/CPU_NPU_model at 6d5a7d6
  guide: The HCCL user guide, github.com/hicann/hccl at 09300b7
  library: Thresholds in HCCL's source of mid-2025, github.com/yzh1703456/cann-hccl at 9aeddc0
  unmeasured: No public value was found

chip: 910b3
cards: 8
cards_per_server: {value: 8, confidence: documented, source: topology}

host:
  launch_us: {value: 20, confidence: assumed, source: Public values run from a few us for a bare launch to tens through PyTorch}
  collective_us: {value: 129, confidence: fitted, source: sweep}
  graph_launch_us: {value: 20, confidence: assumed, source: Taken to cost as much as one kernel}
  task_gap_us: {value: 0.1, confidence: measured, source: traces}
  framework_op_us: {value: 39, confidence: fitted, source: "Eager decoding of Qwen3-14B at batch 1 in vLLM (Cheongroach/910BvsH20), taken to be bound by the host"}
  serving_step_us: {value: 500, confidence: assumed, source: "Decoding Qwen3-14B at batch 1 leaves room for no more"}
  to_device_gb_s: {value: 24.8, confidence: measured, source: pairs}
  to_host_gb_s: {value: 27.6, confidence: measured, source: pairs}
  copy_latency_us: {value: 10, confidence: assumed, source: unmeasured}

dma:
  copy_gb_s: {value: 448, confidence: fitted, source: sweep}
  copy_latency_us: {value: 5.7, confidence: fitted, source: sweep}

inside:
  kind: {value: hccs, confidence: documented, source: topology}
  link_gb_s: {value: 26.2, confidence: measured, source: pairs}
  card_gb_s: {value: 145.6, confidence: measured, source: traces}
  latency_us: {value: 1.3, confidence: measured, source: traces}
  handshake_us: {value: 2, confidence: measured, source: traces}
  reduce_rate_ratio: {value: 0.69, confidence: measured, source: traces}
  unaligned_rate_ratio: {value: 0.67, confidence: fitted, source: sweep}

across:
  kind: {value: roce, confidence: documented, source: topology}
  link_gb_s: {value: 24.3, confidence: measured, source: traces}
  card_gb_s: {value: 24.3, confidence: measured, source: traces}
  latency_us: {value: 9.5, confidence: measured, source: traces}
  handshake_us: {value: 9.5, confidence: assumed, source: Taken to cost one small message}
  reduce_rate_ratio: {value: 1, confidence: assumed, source: unmeasured}
  unaligned_rate_ratio: {value: 1, confidence: assumed, source: unmeasured}

hccl:
  confidence: documented
  source: library
  buffer_mib: {value: 200, source: guide}
  slice_alignment_bytes: {value: 16384, confidence: measured, source: sweep}
  small_all_reduce_kib: 256
  small_all_reduce_graph_kib: 64
  pipeline_all_reduce_kib: 1024
  pipeline_gather_kib: 32
