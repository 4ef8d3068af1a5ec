# Little is known of this chip's timing: most latencies are borrowed from the 910B and marked assumed.
format_version: 1
description: Atlas 300I, 8 coupled AI cores, 24 GB

sources:
  platform: Huawei's platform files, github.com/hicann/runtime at 681ef761
  manual: Huawei's Ascend C manual, github.com/cannmirror/asc-devkit at 0da921b9
  profiler: Constants of Huawei's profiler, github.com/Ascend/msopprof at d6c29dfa
  unmeasured: No public figure was found
  borrowed: Taken from the 910B; no figure for the 310P is public
  operators: The vendor's operators in github.com/ychy7001/ascend310p-llm at f36f9ce, scored in reports/accuracy.md
  mte1: MTE1 times of matmuls in the profiles below agree with the profiler's peak; the platform file says twice that
  profiles: Profiles of a 310P3 and a 310P1, github.com/ychy7001/ascend310p-llm at f36f9ce

clock_mhz: {value: 1080, confidence: measured, source: profiles}

cores:
  confidence: documented
  source: platform
  ai_cores: 8
  vector_cores_per_ai_core: 0
  extra_vector_cores: 7
  extra_vector_bytes_per_cycle: 57
  queue_entries: {value: 32, confidence: assumed, source: borrowed}
  event_ids: {value: 8, source: manual}

buffers:
  confidence: documented
  source: platform
  ub_kib: 256
  l1_kib: 1024
  l0a_kib: 64
  l0b_kib: 64
  l0c_kib: 256
  bias_kib: 0
  fixbuf_kib: 0

features: {value: [], confidence: documented, source: manual}
atomic_dtypes: {value: [int16, float16, float32], confidence: documented, source: manual}

launch:
  task_us: {value: 0.46, confidence: fitted, source: operators}
  per_core_us: {value: 0.03, confidence: assumed, source: borrowed}
  cold_code_per_core_us: {value: 0.0477, confidence: fitted, source: operators}
  core_start_cycles: {value: 286, confidence: fitted, source: operators}
  mixed_start_cycles: {value: 1200, confidence: assumed, source: borrowed}
  block_dispatch_cycles: {value: 290, confidence: assumed, source: A block starts as the first one does}

scalar:
  integer_cycles: {value: 0.5, confidence: assumed, source: borrowed}
  float_cycles: {value: 2.5, confidence: assumed, source: borrowed}
  branch_cycles: {value: 1, confidence: assumed, source: borrowed}
  issue_cycles: {value: 1, confidence: assumed, source: borrowed}
  queue_call_cycles: {value: 8, confidence: assumed, source: borrowed}
  access_cycles: {value: 9.5, confidence: assumed, source: borrowed}
  cache_miss_cycles: {value: 160, confidence: assumed, source: borrowed}
  cache_line_bytes: {value: 64, confidence: assumed, source: borrowed}

sync:
  flag_cycles: {value: 1, confidence: assumed, source: borrowed}
  barrier_cycles: {value: 4, confidence: assumed, source: borrowed}
  cross_core_cycles: {value: 400, confidence: assumed, source: borrowed}

matmul_api:
  confidence: assumed
  source: borrowed
  init_cycles: 3000
  product_cycles: 200
  tile_cycles: 400
  norm_fetch_cycles: 111
  mdl_fetch_cycles: 151
  step_cycles: 157
  constant_init_cycles: 1100
  constant_tile_cycles: 300
  constant_fetch_cycles: 102
  constant_step_cycles: 92
  feature_cycles: 10
  server_start_cycles: 700
  message_cycles: 100

vector:
  saturates: {value: true, confidence: documented, source: manual}
  approximation_bits: {value: 8, confidence: assumed, source: borrowed}
  min_cycles: {value: 3, confidence: assumed, source: borrowed}
  bank_groups: {value: 16, confidence: documented, source: platform}
  bank_span_kib: {value: 64, confidence: assumed, source: borrowed}
  read_conflict_cycles: {value: 1, confidence: assumed, source: borrowed}
  write_conflict_cycles: {value: 1, confidence: assumed, source: borrowed}
  read_write_conflict_cycles: {value: 0.77, confidence: assumed, source: borrowed}
  instructions:
    confidence: assumed
    source: Types from Huawei's platform files. Rates and latencies are the 910B's; brcb is a software loop here
    add: {dtypes: [float16, float32, int16, int32], cycles_per_repeat_16bit: 1, cycles_per_repeat_32bit: 1, latency_cycles: 22}
    sub: {dtypes: [float16, float32, int16, int32], cycles_per_repeat_16bit: 1, cycles_per_repeat_32bit: 1, latency_cycles: 22}
    mul: {dtypes: [float16, float32, int16, int32], cycles_per_repeat_16bit: 1, cycles_per_repeat_32bit: 1, latency_cycles: 23}
    div: {dtypes: [float16, float32], cycles_per_repeat_16bit: 4, cycles_per_repeat_32bit: 4, latency_cycles: 29}
    max: {dtypes: [float16, float32, int16, int32], cycles_per_repeat_16bit: 1, cycles_per_repeat_32bit: 1, latency_cycles: 20}
    min: {dtypes: [float16, float32, int16, int32], cycles_per_repeat_16bit: 1, cycles_per_repeat_32bit: 1, latency_cycles: 20}
    and: {dtypes: [int16, uint16], cycles_per_repeat_16bit: 1, cycles_per_repeat_32bit: 1, latency_cycles: 20}
    or: {dtypes: [int16, uint16], cycles_per_repeat_16bit: 1, cycles_per_repeat_32bit: 1, latency_cycles: 20}
    not: {dtypes: [int16, uint16], cycles_per_repeat_16bit: 1, cycles_per_repeat_32bit: 1, latency_cycles: 20}
    add_relu: {dtypes: [float16, float32, int16], cycles_per_repeat_16bit: 1, cycles_per_repeat_32bit: 1, latency_cycles: 22}
    sub_relu: {dtypes: [float16, float32, int16], cycles_per_repeat_16bit: 1, cycles_per_repeat_32bit: 1, latency_cycles: 22}
    adds: {dtypes: [float16, float32, int16, int32], cycles_per_repeat_16bit: 1, cycles_per_repeat_32bit: 1, latency_cycles: 22}
    muls: {dtypes: [float16, float32, int16, int32], cycles_per_repeat_16bit: 1, cycles_per_repeat_32bit: 1, latency_cycles: 23}
    maxs: {dtypes: [float16, float32, int16, int32], cycles_per_repeat_16bit: 1, cycles_per_repeat_32bit: 1, latency_cycles: 20}
    mins: {dtypes: [float16, float32, int16, int32], cycles_per_repeat_16bit: 1, cycles_per_repeat_32bit: 1, latency_cycles: 20}
    leaky_relu: {dtypes: [float16, float32], cycles_per_repeat_16bit: 1, cycles_per_repeat_32bit: 1, latency_cycles: 23}
    axpy: {dtypes: [float16, float32], cycles_per_repeat_16bit: 1, cycles_per_repeat_32bit: 1, latency_cycles: 27}
    mul_add_dst: {dtypes: [float16, float32], cycles_per_repeat_16bit: 2, cycles_per_repeat_32bit: 2, latency_cycles: 27}
    fused_mul_add: {dtypes: [float16, float32], cycles_per_repeat_16bit: 1, cycles_per_repeat_32bit: 1, latency_cycles: 27}
    abs: {dtypes: [float16, float32], cycles_per_repeat_16bit: 1, cycles_per_repeat_32bit: 1, latency_cycles: 20}
    relu: {dtypes: [float16, float32, int32], cycles_per_repeat_16bit: 1, cycles_per_repeat_32bit: 1, latency_cycles: 20}
    exp: {dtypes: [float16, float32], cycles_per_repeat_16bit: 4, cycles_per_repeat_32bit: 2, latency_cycles: 26}
    ln: {dtypes: [float16, float32], cycles_per_repeat_16bit: 4, cycles_per_repeat_32bit: 2, latency_cycles: 27}
    sqrt: {dtypes: [float16, float32], cycles_per_repeat_16bit: 4, cycles_per_repeat_32bit: 2, latency_cycles: 26}
    rsqrt: {dtypes: [float16, float32], cycles_per_repeat_16bit: 1, cycles_per_repeat_32bit: 1, latency_cycles: 20}
    reciprocal: {dtypes: [float16, float32], cycles_per_repeat_16bit: 1, cycles_per_repeat_32bit: 1, latency_cycles: 20}
    cast: {dtypes: [], cycles_per_repeat_16bit: 1, cycles_per_repeat_32bit: 1, latency_cycles: 21}
    compare: {dtypes: [float16, float32], cycles_per_repeat_16bit: 1, cycles_per_repeat_32bit: 1, latency_cycles: 26}
    select: {dtypes: [float16, float32], cycles_per_repeat_16bit: 1, cycles_per_repeat_32bit: 1, latency_cycles: 18}
    duplicate: {dtypes: [float16, float32, int16, uint16, int32, uint32], cycles_per_repeat_16bit: 1, cycles_per_repeat_32bit: 1, latency_cycles: 17}
    brcb: {dtypes: [float16, float32, int16, uint16, int32, uint32], cycles_per_repeat_16bit: 8, cycles_per_repeat_32bit: 16, latency_cycles: 18}
    gather: {dtypes: [float16, float32, int16, uint16, int32, uint32], cycles_per_repeat_16bit: 24, cycles_per_repeat_32bit: 12, latency_cycles: 22}
    gather_mask: {dtypes: [float16, float32, int16, uint16, int32, uint32], cycles_per_repeat_16bit: 2, cycles_per_repeat_32bit: 2, latency_cycles: 24}
    transpose: {dtypes: [float16, int16, uint16], cycles_per_repeat_16bit: 1, cycles_per_repeat_32bit: 1, latency_cycles: 19}
    trans_data_to_5hd: {dtypes: [float16, float32, int8, uint8, int16, uint16, int32, uint32], cycles_per_repeat_16bit: 2, cycles_per_repeat_32bit: 2, latency_cycles: 19}
    repeat_sum: {dtypes: [float16, float32], cycles_per_repeat_16bit: 7, cycles_per_repeat_32bit: 7, latency_cycles: 36}
    repeat_max: {dtypes: [float16, float32], cycles_per_repeat_16bit: 7, cycles_per_repeat_32bit: 7, latency_cycles: 25}
    block_sum: {dtypes: [float16, float32], cycles_per_repeat_16bit: 7, cycles_per_repeat_32bit: 1, latency_cycles: 28}
    block_max: {dtypes: [float16, float32], cycles_per_repeat_16bit: 7, cycles_per_repeat_32bit: 1, latency_cycles: 21}
    pair_sum: {dtypes: [float16, float32], cycles_per_repeat_16bit: 1, cycles_per_repeat_32bit: 1, latency_cycles: 22}
    sort: {dtypes: [float16, float32], cycles_per_repeat_16bit: 16, cycles_per_repeat_32bit: 16, latency_cycles: 20}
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
    int8: {float16: [none]}
    uint8: {float16: [none]}
    int16: {float16: [none]}
    int32:
      float16: [none, rint, round, floor, ceil, trunc]
      float32: [none]
      int16: [none]

cube:
  issue_cycles: {value: 2, confidence: assumed, source: borrowed}
  latency_cycles: {value: 60, confidence: assumed, source: borrowed}
  inputs:
    confidence: documented
    source: platform
    int4: {k_per_cycle: 64, outputs: [int32]}
    int8: {k_per_cycle: 32, outputs: [int32]}
    uint8: {k_per_cycle: 32, outputs: [int32]}
    float16: {k_per_cycle: 16, outputs: [float32, float16]}

paths:
  confidence: assumed
  source: borrowed
  gm_to_ub:
    pipe: {value: MTE2, confidence: documented, source: manual}
    bytes_per_cycle: {value: 114, confidence: documented, source: platform}
    issue_cycles: 9
    latency_cycles: {value: 199, confidence: fitted, source: operators}
    request_cycles: 2
  gm_to_l1:
    pipe: {value: MTE2, confidence: documented, source: manual}
    bytes_per_cycle: {value: 114, confidence: documented, source: platform}
    issue_cycles: 9
    latency_cycles: 215
    request_cycles: 2
  gm_to_l0a:
    pipe: {value: MTE2, confidence: documented, source: manual}
    bytes_per_cycle: {value: 114, confidence: documented, source: platform}
    issue_cycles: 9
    latency_cycles: 215
    request_cycles: 2
  gm_to_l0b:
    pipe: {value: MTE2, confidence: documented, source: manual}
    bytes_per_cycle: {value: 114, confidence: documented, source: platform}
    issue_cycles: 9
    latency_cycles: 215
    request_cycles: 2
  ub_to_gm:
    pipe: {value: MTE3, confidence: documented, source: manual}
    bytes_per_cycle: {value: 114, confidence: documented, source: platform}
    issue_cycles: 9
    latency_cycles: {value: 197, confidence: fitted, source: operators}
    request_cycles: 2
  l1_to_l0a:
    pipe: {value: MTE1, confidence: documented, source: manual}
    bytes_per_cycle: {value: 256, confidence: measured, source: mte1}
    issue_cycles: 1
    latency_cycles: 22
  l1_to_l0b:
    pipe: {value: MTE1, confidence: documented, source: manual}
    bytes_per_cycle: {value: 128, confidence: measured, source: mte1}
    issue_cycles: 1
    latency_cycles: 22
  l1_to_ub:
    pipe: {value: MTE1, confidence: documented, source: manual}
    bytes_per_cycle: {value: 128, confidence: documented, source: platform}
    issue_cycles: 1
    latency_cycles: 22
  l0c_to_ub:
    pipe: {value: Vector, confidence: documented, source: manual}
    bytes_per_cycle: {value: 512, confidence: documented, source: platform}
    issue_cycles: 1
    latency_cycles: 22
  ub_to_l0c:
    pipe: {value: Vector, confidence: documented, source: manual}
    bytes_per_cycle: {value: 256, confidence: documented, source: platform}
    issue_cycles: 1
    latency_cycles: 22
  ub_to_l1:
    pipe: {value: MTE3, confidence: documented, source: manual}
    bytes_per_cycle: {value: 256, confidence: documented, source: platform}
    issue_cycles: 1
    latency_cycles: 22
  ub_to_ub: {pipe: Vector, bytes_per_cycle: 256, issue_cycles: 0, latency_cycles: 17}

dma:
  confidence: assumed
  source: borrowed
  sector_bytes: 128
  copies_in_flight: {value: 19, confidence: assumed, source: borrowed}
  miss_request_cycles: {value: 2, confidence: assumed, source: borrowed}
  img2col_setup_cycles: {value: 25, confidence: assumed, source: borrowed}
  duplex_ratio: {value: 1.5, confidence: assumed, source: borrowed}
  nd2nz_miss_rate_ratio: {value: 0.7, confidence: assumed, source: borrowed}
  l1_write_stall_ratio: {value: 0.35, confidence: assumed, source: borrowed}
  l1_read_stall_ratio: {value: 0.27, confidence: assumed, source: borrowed}
  nd2nz_rate_ratio: {value: 1, confidence: assumed, source: borrowed}
  nd2nz_request_cycles: {value: 8, confidence: fitted, source: operators}
  nd2nz_unaligned_row_cycles: 20

l2:
  confidence: assumed
  source: borrowed
  size_mib: {value: 16, confidence: documented, source: platform}
  line_bytes: 512
  bandwidth_gb_s: {value: 1380, confidence: fitted, source: operators}
  write_cost_ratio: 1
  requests_per_ns: {value: 2.7, confidence: assumed, source: One request per line at the L2 bandwidth}
  keeps_all_ratio: {value: 0.9, confidence: assumed, source: borrowed}
  keeps_none_ratio: {value: 1.4, confidence: assumed, source: borrowed}
  bank_period_kib: {value: 4, confidence: assumed, source: borrowed}
  bank_busy_cycles: {value: 32.6, confidence: fitted, source: operators}
  shared_tile_cost_ratio: {value: 0.05, confidence: assumed, source: borrowed}
  free_sharers: {value: 10, confidence: assumed, source: borrowed}
  same_line_cycles: {value: 17, confidence: assumed, source: borrowed}
  in_step_cost_ratio: {value: 0.7, confidence: assumed, source: borrowed}
  shared_line_cost_ratio: 3
  saturation_exponent: 4

dram:
  confidence: assumed
  source: borrowed
  size_gib: {value: 22.35, confidence: documented, source: platform}
  bandwidth_gb_s: {value: 185, confidence: fitted, source: operators}
  latency_cycles: {value: 162, confidence: fitted, source: operators}
  burst_overhead_bytes: {value: 50.1, confidence: fitted, source: operators}
  drift_cycles: {value: 1500, confidence: assumed, source: borrowed}
  drift_recovery_ratio: {value: 0.8, confidence: assumed, source: borrowed}
  drift_limit_ratio: {value: 0.15, confidence: assumed, source: borrowed}
  turnaround_cost_ratio: {value: 0.201, confidence: fitted, source: operators}
  unaligned_overfetch_ratio: 1
  blocking_ratio: 0.2
  saturation_exponent: 3
