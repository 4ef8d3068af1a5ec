format_version: 1
description: A chip file that extends no other
clock_mhz: 1080
cores: {confidence: documented, source: platform, ai_cores: 8, vector_cores_per_ai_core: 0, extra_vector_cores: 7, queue_entries: 32,
  event_ids: 8}
buffers: {confidence: documented, source: platform, ub_kib: 256, l1_kib: 1024, l0a_kib: 64, l0b_kib: 64, l0c_kib: 256, bias_kib: 0}
features: []
atomic_dtypes: [int16, float16, float32]
launch: {task_us: 0.46, per_core_us: 0.03, cold_code_per_core_us: 0.0477, core_start_cycles: 286, mixed_start_cycles: 1200,
  block_dispatch_cycles: 290}
scalar: {integer_cycles: 0.5, float_cycles: 2.5, branch_cycles: 1, issue_cycles: 1, queue_call_cycles: 8, access_cycles: 9.5,
  cache_miss_cycles: 160, cache_line_bytes: 64}
sync: {flag_cycles: 1, barrier_cycles: 4, cross_core_cycles: 400}
vector:
  saturates: true
  approximation_bits: 9
  min_cycles: 3
  bank_groups: 16
  bank_span_kib: 64
  read_conflict_cycles: 1
  write_conflict_cycles: 1
  read_write_conflict_cycles: 0.77
  instructions:
    confidence: assumed
    source: Types from Huawei's platform files. Rates and latencies are the 910B's; brcb is a software loop here
    add:
      dtypes: [float16, float32, int16, int32]
      cycles_per_repeat_16bit: 1
      cycles_per_repeat_32bit: 1
      latency_cycles: 22
    sub:
      dtypes: [float16, float32, int16, int32]
      cycles_per_repeat_16bit: 1
      cycles_per_repeat_32bit: 1
      latency_cycles: 22
    mul:
      dtypes: [float16, float32, int16, int32]
      cycles_per_repeat_16bit: 1
      cycles_per_repeat_32bit: 1
      latency_cycles: 23
    div:
      dtypes: [float16, float32]
      cycles_per_repeat_16bit: 4
      cycles_per_repeat_32bit: 4
      latency_cycles: 29
    max:
      dtypes: [float16, float32, int16, int32]
      cycles_per_repeat_16bit: 1
      cycles_per_repeat_32bit: 1
      latency_cycles: 20
    min:
      dtypes: [float16, float32, int16, int32]
      cycles_per_repeat_16bit: 1
      cycles_per_repeat_32bit: 1
      latency_cycles: 20
    and:
      dtypes: [int16, uint16]
      cycles_per_repeat_16bit: 1
      cycles_per_repeat_32bit: 1
      latency_cycles: 20
    or:
      dtypes: [int16, uint16]
      cycles_per_repeat_16bit: 1
      cycles_per_repeat_32bit: 1
      latency_cycles: 20
    not:
      dtypes: [int16, uint16]
      cycles_per_repeat_16bit: 1
      cycles_per_repeat_32bit: 1
      latency_cycles: 20
    add_relu:
      dtypes: [float16, float32, int16]
      cycles_per_repeat_16bit: 1
      cycles_per_repeat_32bit: 1
      latency_cycles: 22
    sub_relu:
      dtypes: [float16, float32, int16]
      cycles_per_repeat_16bit: 1
      cycles_per_repeat_32bit: 1
      latency_cycles: 22
    adds:
      dtypes: [float16, float32, int16, int32]
      cycles_per_repeat_16bit: 1
      cycles_per_repeat_32bit: 1
      latency_cycles: 22
    muls:
      dtypes: [float16, float32, int16, int32]
      cycles_per_repeat_16bit: 1
      cycles_per_repeat_32bit: 1
      latency_cycles: 23
    maxs:
      dtypes: [float16, float32, int16, int32]
      cycles_per_repeat_16bit: 1
      cycles_per_repeat_32bit: 1
      latency_cycles: 20
    mins:
      dtypes: [float16, float32, int16, int32]
      cycles_per_repeat_16bit: 1
      cycles_per_repeat_32bit: 1
      latency_cycles: 20
    leaky_relu:
      dtypes: [float16, float32]
      cycles_per_repeat_16bit: 1
      cycles_per_repeat_32bit: 1
      latency_cycles: 23
    axpy:
      dtypes: [float16, float32]
      cycles_per_repeat_16bit: 1
      cycles_per_repeat_32bit: 1
      latency_cycles: 27
    mul_add_dst:
      dtypes: [float16, float32]
      cycles_per_repeat_16bit: 2
      cycles_per_repeat_32bit: 2
      latency_cycles: 27
    fused_mul_add:
      dtypes: [float16, float32]
      cycles_per_repeat_16bit: 1
      cycles_per_repeat_32bit: 1
      latency_cycles: 27
    abs:
      dtypes: [float16, float32]
      cycles_per_repeat_16bit: 1
      cycles_per_repeat_32bit: 1
      latency_cycles: 20
    relu:
      dtypes: [float16, float32, int32]
      cycles_per_repeat_16bit: 1
      cycles_per_repeat_32bit: 1
      latency_cycles: 20
    exp:
      dtypes: [float16, float32]
      cycles_per_repeat_16bit: 4
      cycles_per_repeat_32bit: 2
      latency_cycles: 26
    ln:
      dtypes: [float16, float32]
      cycles_per_repeat_16bit: 4
      cycles_per_repeat_32bit: 2
      latency_cycles: 27
    sqrt:
      dtypes: [float16, float32]
      cycles_per_repeat_16bit: 4
      cycles_per_repeat_32bit: 2
      latency_cycles: 26
    rsqrt:
      dtypes: [float16, float32]
      cycles_per_repeat_16bit: 1
      cycles_per_repeat_32bit: 1
      latency_cycles: 20
    reciprocal:
      dtypes: [float16, float32]
      cycles_per_repeat_16bit: 1
      cycles_per_repeat_32bit: 1
      latency_cycles: 20
    cast:
      dtypes: []
      cycles_per_repeat_16bit: 1
      cycles_per_repeat_32bit: 1
      latency_cycles: 21
    compare:
      dtypes: [float16, float32]
      cycles_per_repeat_16bit: 1
      cycles_per_repeat_32bit: 1
      latency_cycles: 26
    select:
      dtypes: [float16, float32]
      cycles_per_repeat_16bit: 1
      cycles_per_repeat_32bit: 1
      latency_cycles: 18
    duplicate:
      dtypes: [float16, float32, int16, uint16, int32, uint32]
      cycles_per_repeat_16bit: 1
      cycles_per_repeat_32bit: 1
      latency_cycles: 17
    copy:
      dtypes: [float16, float32, int16, uint16, int32, uint32]
      cycles_per_repeat_16bit: 1
      cycles_per_repeat_32bit: 1
      latency_cycles: 17
    brcb:
      dtypes: [float16, float32, int16, uint16, int32, uint32]
      cycles_per_repeat_16bit: 8
      cycles_per_repeat_32bit: 16
      latency_cycles: 18
    gather:
      dtypes: [float16, float32, int16, uint16, int32, uint32]
      cycles_per_repeat_16bit: 24
      cycles_per_repeat_32bit: 12
      latency_cycles: 22
    gather_mask:
      dtypes: [float16, float32, int16, uint16, int32, uint32]
      cycles_per_repeat_16bit: 2
      cycles_per_repeat_32bit: 2
      latency_cycles: 24
    transpose:
      dtypes: [float16, int16, uint16]
      cycles_per_repeat_16bit: 1
      cycles_per_repeat_32bit: 1
      latency_cycles: 19
    trans_data_to_5hd:
      dtypes: [float16, float32, int16, uint16, int32, uint32]
      cycles_per_repeat_16bit: 2
      cycles_per_repeat_32bit: 2
      latency_cycles: 19
    repeat_sum:
      dtypes: [float16, float32]
      cycles_per_repeat_16bit: 7
      cycles_per_repeat_32bit: 7
      latency_cycles: 36
    repeat_max:
      dtypes: [float16, float32]
      cycles_per_repeat_16bit: 7
      cycles_per_repeat_32bit: 7
      latency_cycles: 25
    block_sum:
      dtypes: [float16, float32]
      cycles_per_repeat_16bit: 7
      cycles_per_repeat_32bit: 1
      latency_cycles: 28
    block_max:
      dtypes: [float16, float32]
      cycles_per_repeat_16bit: 7
      cycles_per_repeat_32bit: 1
      latency_cycles: 21
    pair_sum:
      dtypes: [float16, float32]
      cycles_per_repeat_16bit: 1
      cycles_per_repeat_32bit: 1
      latency_cycles: 22
  casts:
    confidence: documented
    source: platform
    float16:
      float32: [none]
      int32: [rint, round, floor, ceil, trunc]
      int16: [rint]
      int8: [none, round, floor, ceil, trunc]
      uint8: [none, round, floor, ceil, trunc]
      int4: [none]
    float32:
      float16: [none, odd]
      int32: [rint, round, floor, ceil, trunc]
    int8:
      float16: [none]
    uint8:
      float16: [none]
    int16:
      float16: [none]
    int32:
      float16: [none, rint, round, floor, ceil, trunc]
      float32: [none]
      int16: [none]
cube:
  issue_cycles: 2
  latency_cycles: 60
  inputs:
    confidence: documented
    source: platform
    int4:
      k_per_cycle: 64
      outputs: [int32]
    int8:
      k_per_cycle: 32
      outputs: [int32]
    uint8:
      k_per_cycle: 32
      outputs: [int32]
    float16:
      k_per_cycle: 16
      outputs: [float32, float16]
paths:
  confidence: assumed
  source: borrowed
  gm_to_ub: {pipe: MTE2, bytes_per_cycle: 114, issue_cycles: 9, latency_cycles: 199, request_cycles: 2}
  gm_to_l1: {pipe: MTE2, bytes_per_cycle: 114, issue_cycles: 9, latency_cycles: 215, request_cycles: 2}
  gm_to_l0a: {pipe: MTE2, bytes_per_cycle: 114, issue_cycles: 9, latency_cycles: 215, request_cycles: 2}
  gm_to_l0b: {pipe: MTE2, bytes_per_cycle: 114, issue_cycles: 9, latency_cycles: 215, request_cycles: 2}
  ub_to_gm: {pipe: MTE3, bytes_per_cycle: 114, issue_cycles: 9, latency_cycles: 197, request_cycles: 2}
  l1_to_l0a: {pipe: MTE1, bytes_per_cycle: 256, issue_cycles: 1, latency_cycles: 22}
  l1_to_l0b: {pipe: MTE1, bytes_per_cycle: 128, issue_cycles: 1, latency_cycles: 22}
  l1_to_ub: {pipe: MTE1, bytes_per_cycle: 128, issue_cycles: 1, latency_cycles: 22}
  l0c_to_ub: {pipe: Vector, bytes_per_cycle: 512, issue_cycles: 1, latency_cycles: 22}
  ub_to_l0c: {pipe: Vector, bytes_per_cycle: 256, issue_cycles: 1, latency_cycles: 22}
  ub_to_l1: {pipe: MTE3, bytes_per_cycle: 256, issue_cycles: 1, latency_cycles: 22}
  ub_to_ub: {pipe: Vector, bytes_per_cycle: 256, issue_cycles: 0, latency_cycles: 17}
dma: {confidence: assumed, source: borrowed, sector_bytes: 128, copies_in_flight: 19, miss_request_cycles: 2, img2col_setup_cycles: 25,
  duplex_ratio: 1.5, nd2nz_miss_rate_ratio: 0.7, l1_write_stall_ratio: 0.35, l1_read_stall_ratio: 0.27, nd2nz_rate_ratio: 1,
  nd2nz_request_cycles: 8, nd2nz_unaligned_row_cycles: 20}
l2: {confidence: assumed, source: borrowed, size_mib: 16, line_bytes: 512, bandwidth_gb_s: 1380, write_cost_ratio: 1, requests_per_ns: 2.7,
  keeps_all_ratio: 0.9, keeps_none_ratio: 1.4, bank_period_kib: 4, bank_busy_cycles: 32.6, shared_tile_cost_ratio: 0.05, free_sharers: 10,
  same_line_cycles: 17, in_step_cost_ratio: 0.7, shared_line_cost_ratio: 3, saturation_exponent: 4}
dram: {confidence: assumed, source: borrowed, size_gib: 22.35, bandwidth_gb_s: 185, latency_cycles: 162, burst_overhead_bytes: 50.1,
  drift_cycles: 1500, drift_recovery_ratio: 0.8, drift_limit_ratio: 0.15, turnaround_cost_ratio: 0.201, unaligned_overfetch_ratio: 1,
  blocking_ratio: 0.2, saturation_exponent: 3}
