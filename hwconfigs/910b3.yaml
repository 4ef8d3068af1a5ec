# The other 910B chips extend this file. docs/chips.md and docs/timing-model.md explain the keys.
format_version: 1
description: Atlas A2, 20 AI cores, 64 GiB

sources:
  platform: Huawei's platform files, github.com/hicann/runtime at 681ef761
  manual: Huawei's Ascend C manual, github.com/cannmirror/asc-devkit at 0da921b9
  profiler: Constants of Huawei's profiler, github.com/Ascend/msopprof at d6c29dfa
  cost_model: The cost model of Huawei's matmul tiling, github.com/Hayden727/cann-ops at eef0ff7
  simulator: The configuration of Huawei's simulator of the 910B1
  unmeasured: No public value was found
  samples: Measurements in Huawei's samples, github.com/cannmirror/asc-devkit at 0da921b9
  tuning_sample: The scalar times of Huawei's matmul tuning sample, the series matmul_ladder of reports/accuracy.md
  matmul_guide: The constant-tiling and IBShare cases of Huawei's tuning guide, github.com/cannmirror/asc-devkit at 0da921b9
  mskpp: Measured tables of github.com/Ascend/mskpp at 065b75cc
  pto: Cost model of github.com/hw-native-sys/pto-isa at 3186c381
  vtriton: Microbenchmarks of github.com/shane-kshongmo/vTriton at c54407b2
  notebook: A public notebook of 910B2 experiments (CANN 9.1.0), entries 0018 and 0025
  kernels: Kernels of known tiling and vendor operators measured on 910B chips, listed in reports/accuracy.md
  short_kernels: >-
    Durations and scalar times of Add, Div, Equal and Relu in github.com/BobbyWeng/cannbot-ascendc-vs-pypto, of Concat in
    github.com/CaiJichang212/CANN-S9-910B, and of the series add_ladder and vtriton_micro of reports/accuracy.md
  stalls: In model profiles, a tiny operator on one core stalls for 0.17 us longer with cold code; it is taken to have 1 KiB
  estimates: >-
    The example results of the manual's Rsqrt and Reciprocal pages, and a worst error of 3e-3 measured on a 910B3 in
    github.com/tile-ai/tilelang-ascend, pull request 1636
  vector_rates: >-
    Types and rates from the Ascend C manual, and for the two multiply-adds from msKPP's measured tables.
    Latencies of add, mul, max and the transcendentals
    from vTriton's microbenchmarks; the others keep their distance from add in Huawei's TileSim tables
  ai_cpu_tasks: Eight kinds of AI CPU task on the 310P, in github.com/ychy7001/ascend310p-llm at f36f9ce; none is known of a 910B
  dvpp: >-
    Frame rates at 1080p in the pages on JPEGD, VDEC and VPC of Huawei's CANN 8.5 manual, hiascend.com. The copies that were
    read lack some titles of tables, which were matched to chips by their order
  dual_issue: The profiler counts single and dual scalar issue; no cost per operation is public

clock_mhz: {value: 1800, confidence: documented, source: platform}

cores:
  confidence: documented
  source: platform
  ai_cores: 20
  vector_cores_per_ai_core: 2
  extra_vector_cores: 0
  queue_entries: {value: 32, source: "The Ascend C manual, for MTE1 and the cube; taken for the other copy pipes"}
  vector_queue_entries: {value: 54.9, confidence: fitted, source: kernels}
  event_ids: {value: 8, source: manual}

buffers:
  confidence: documented
  source: platform
  ub_kib: 192
  l1_kib: 512
  l0a_kib: 64
  l0b_kib: 64
  l0c_kib: 128
  bias_kib: 1
  fixbuf_kib: 2

features:
  value: [data_copy_pad, fixpipe, cross_core_flags, l2_bypass]
  confidence: documented
  source: manual
atomic_dtypes: {value: [int8, int16, int32, float16, bfloat16, float32], confidence: documented, source: manual}

launch:
  task_us: {value: 0.5, confidence: measured, source: vtriton}
  per_core_us: {value: 0.037, confidence: measured, source: vtriton}
  core_start_cycles: {value: 280, confidence: fitted, source: short_kernels}
  argument_word_cycles: {value: 9.4, confidence: fitted, source: short_kernels}
  mixed_start_cycles: {value: 1500, confidence: fitted, source: kernels}
  block_dispatch_cycles: {value: 680, confidence: assumed, source: unmeasured}

instruction_cache:
  size_kib: {value: 32, confidence: documented, source: manual}
  fill_bytes: {value: 2048, confidence: documented, source: manual}
  fill_cycles: {value: 330, confidence: assumed, source: "A cold fill, shortened as a miss in the data cache is by L2"}
  cold_fill_cycles: {value: 600, confidence: assumed, source: stalls}
  turn_us: {value: 0.1, confidence: fitted, source: short_kernels}

scalar:
  integer_cycles: {value: 0.5, confidence: assumed, source: dual_issue}
  float_cycles: {value: 2.25, confidence: measured, source: vtriton}
  division_cycles: {value: 20, confidence: assumed, source: unmeasured}
  branch_cycles: {value: 1, confidence: assumed, source: dual_issue}
  issue_cycles: {value: 1, confidence: measured, source: vtriton}
  stack_cycles: {value: 2.22, confidence: fitted, source: short_kernels}
  access_cycles: {value: 10.4, confidence: fitted, source: short_kernels}
  store_cycles: {value: 4, confidence: fitted, source: short_kernels}
  cache_kib: {value: 16, confidence: measured, source: notebook}
  cache_line_bytes: {value: 64, confidence: documented, source: manual}
  cache_hit_cycles: {value: 7, confidence: measured, source: notebook}
  cache_miss_cycles: {value: 160, confidence: measured, source: notebook}
  cold_miss_cycles: {value: 140, confidence: measured, source: notebook}

sync:
  flag_cycles: {value: 1, confidence: assumed, source: pto}
  barrier_cycles: {value: 4, confidence: measured, source: vtriton}
  cross_core_cycles: {value: 490, confidence: fitted, source: kernels}

matmul_api:
  init_cycles: {value: 2700, confidence: fitted, source: matmul_guide}
  product_cycles: {value: 200, confidence: assumed, source: unmeasured}
  tile_cycles: {value: 450, confidence: fitted, source: matmul_guide}
  norm_fetch_cycles: {value: 105, confidence: fitted, source: tuning_sample}
  mdl_fetch_cycles: {value: 147, confidence: fitted, source: tuning_sample}
  step_cycles: {value: 137, confidence: fitted, source: tuning_sample}
  constant_init_cycles: {value: 1200, confidence: fitted, source: matmul_guide}
  constant_tile_cycles: {value: 300, confidence: fitted, source: matmul_guide}
  constant_fetch_cycles: {value: 102, confidence: fitted, source: tuning_sample}
  constant_step_cycles: {value: 71, confidence: fitted, source: tuning_sample}
  feature_cycles: {value: 10, confidence: fitted, source: tuning_sample}
  server_start_cycles: {value: 700, confidence: assumed, source: unmeasured}
  message_cycles: {value: 100, confidence: assumed, source: unmeasured}

vector:
  width_bytes: {value: 256, confidence: documented, source: manual}
  saturates: {value: false, confidence: documented, source: manual}
  approximation_bits: {value: 8, confidence: measured, source: estimates}
  min_cycles: {value: 3, confidence: measured, source: mskpp}
  bank_groups: {value: 16, confidence: documented, source: platform}
  bank_span_kib: {value: 64, confidence: documented, source: manual}
  read_conflict_cycles: {value: 1, confidence: measured, source: samples}
  write_conflict_cycles: {value: 1, confidence: documented, source: manual}
  read_write_conflict_cycles: {value: 0.77, confidence: measured, source: samples}
  instructions:
    confidence: measured
    source: vector_rates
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
    shift: {dtypes: [int16, uint16, int32, uint32], cycles_per_repeat_16bit: 1, cycles_per_repeat_32bit: 1, latency_cycles: 20}
    axpy: {dtypes: [float16, float32], cycles_per_repeat_16bit: 1, cycles_per_repeat_32bit: 1, latency_cycles: 27}
    mul_add_dst: {dtypes: [float16, float32], cycles_per_repeat_16bit: 6, cycles_per_repeat_32bit: 6, latency_cycles: 27}
    fused_mul_add: {dtypes: [float16, float32], cycles_per_repeat_16bit: 6, cycles_per_repeat_32bit: 6, latency_cycles: 27}
    abs: {dtypes: [float16, float32], cycles_per_repeat_16bit: 1, cycles_per_repeat_32bit: 1, latency_cycles: 20}
    relu: {dtypes: [float16, float32, int32], cycles_per_repeat_16bit: 1, cycles_per_repeat_32bit: 1, latency_cycles: 20}
    exp: {dtypes: [float16, float32], cycles_per_repeat_16bit: 4, cycles_per_repeat_32bit: 2, latency_cycles: 26}
    ln: {dtypes: [float16, float32], cycles_per_repeat_16bit: 4, cycles_per_repeat_32bit: 2, latency_cycles: 27}
    sqrt: {dtypes: [float16, float32], cycles_per_repeat_16bit: 4, cycles_per_repeat_32bit: 2, latency_cycles: 26}
    rsqrt: {dtypes: [float16, float32], cycles_per_repeat_16bit: 1, cycles_per_repeat_32bit: 1, latency_cycles: 20}
    reciprocal: {dtypes: [float16, float32], cycles_per_repeat_16bit: 1, cycles_per_repeat_32bit: 1, latency_cycles: 20}
    cast: {dtypes: [], cycles_per_repeat_16bit: 1, cycles_per_repeat_32bit: 1, latency_cycles: 21}
    compare: {dtypes: [float16, float32, int32], cycles_per_repeat_16bit: 1, cycles_per_repeat_32bit: 1, latency_cycles: 26}
    select: {dtypes: [float16, float32], cycles_per_repeat_16bit: 1, cycles_per_repeat_32bit: 1, latency_cycles: 18}
    duplicate: {dtypes: [float16, bfloat16, float32, int16, uint16, int32, uint32], cycles_per_repeat_16bit: 1, cycles_per_repeat_32bit: 1, latency_cycles: 17}
    copy: {dtypes: [float16, bfloat16, float32, int16, uint16, int32, uint32], cycles_per_repeat_16bit: 1, cycles_per_repeat_32bit: 1, latency_cycles: 17}
    brcb: {dtypes: [float16, bfloat16, float32, int16, uint16, int32, uint32], cycles_per_repeat_16bit: 1, cycles_per_repeat_32bit: 1, latency_cycles: 18}
    gather: {dtypes: [float16, bfloat16, float32, int16, uint16, int32, uint32], cycles_per_repeat_16bit: 24, cycles_per_repeat_32bit: 12, latency_cycles: 22}
    gatherb: {dtypes: [uint16, uint32], cycles_per_repeat_16bit: 3, cycles_per_repeat_32bit: 3, latency_cycles: 22}
    gather_mask: {dtypes: [float16, bfloat16, float32, int16, uint16, int32, uint32], cycles_per_repeat_16bit: 2, cycles_per_repeat_32bit: 2, latency_cycles: 24}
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
    source: manual
    float16:
      float32: [none]
      int32: [rint, round, floor, ceil, trunc]
      int16: [rint, round, floor, ceil, trunc]
      int8: [none, rint, round, floor, ceil, trunc]
      uint8: [none, rint, round, floor, ceil, trunc]
      int4: [none, rint, round, floor, ceil, trunc]
    bfloat16:
      float32: [none]
      int32: [rint, round, floor, ceil, trunc]
    float32:
      float16: [none, rint, round, floor, ceil, trunc, odd]
      bfloat16: [rint, round, floor, ceil, trunc]
      float32: [rint, round, floor, ceil, trunc]
      int16: [rint, round, floor, ceil, trunc]
      int32: [rint, round, floor, ceil, trunc]
      int64: [rint, round, floor, ceil, trunc]
    int4: {float16: [none]}
    int8: {float16: [none]}
    uint8: {float16: [none]}
    int16:
      float16: [none, rint, round, floor, ceil, trunc]
      float32: [none]
    int32:
      float16: [none, rint, round, floor, ceil, trunc]
      float32: [none, rint, round, floor, ceil, trunc]
      int16: [none]
      int64: [none]
    int64:
      int32: [none]
      float32: [rint, round, floor, ceil, trunc]

cube:
  m_per_cycle: {value: 16, confidence: documented, source: platform}
  n_per_cycle: {value: 16, confidence: documented, source: platform}
  issue_cycles: {value: 2, confidence: measured, source: mskpp}
  latency_cycles: {value: 60, confidence: measured, source: vtriton}
  inputs:
    confidence: documented
    source: manual
    int4: {k_per_cycle: 64, outputs: [int32]}
    int8: {k_per_cycle: 32, outputs: [int32]}
    float16: {k_per_cycle: 16, outputs: [float32]}
    bfloat16: {k_per_cycle: 16, outputs: [float32]}
    hfloat32: {k_per_cycle: 8, outputs: [float32]}
    float32: {k_per_cycle: 4, outputs: [float32]}

paths:
  confidence: documented
  source: manual
  gm_to_ub:
    pipe: MTE2
    bytes_per_cycle: {value: 128, source: profiler}
    issue_cycles: {value: 9, confidence: measured, source: notebook}
    latency_cycles: {value: 285, confidence: fitted, source: kernels}
    request_cycles: {value: 2, confidence: assumed, source: unmeasured}
    requests_in_flight: {value: 53.5, confidence: fitted, source: kernels}
  gm_to_l1:
    pipe: MTE2
    bytes_per_cycle: {value: 143, source: profiler}
    issue_cycles: {value: 9, confidence: assumed, source: notebook}
    latency_cycles: {value: 129, confidence: fitted, source: kernels}
    request_cycles: {value: 2, confidence: assumed, source: unmeasured}
    requests_in_flight: {value: 64, source: cost_model}
  gm_to_l0a: {pipe: MTE2, bytes_per_cycle: 150, issue_cycles: 9, latency_cycles: 210, requests_in_flight: 64, confidence: measured, source: mskpp}
  gm_to_l0b: {pipe: MTE2, bytes_per_cycle: 128, issue_cycles: 9, latency_cycles: 210, requests_in_flight: 64, confidence: assumed, source: mskpp}
  ub_to_gm:
    pipe: MTE3
    bytes_per_cycle: {value: 128, source: profiler}
    issue_cycles: {value: 9, confidence: assumed, source: notebook}
    latency_cycles: {value: 213, confidence: fitted, source: kernels}
    request_cycles: {value: 2, confidence: assumed, source: unmeasured}
    requests_in_flight: {value: 48, source: cost_model}
  l1_to_gm: {pipe: MTE3, bytes_per_cycle: 115, issue_cycles: 9, latency_cycles: 230, request_cycles: 2, requests_in_flight: 48, confidence: assumed, source: profiler}
  l0c_to_gm:
    pipe: Fixpipe
    bytes_per_cycle: {value: 128, source: cost_model}
    issue_cycles: {value: 9, confidence: assumed, source: notebook}
    latency_cycles: {value: 70, confidence: fitted, source: kernels}
    request_cycles: {value: 3.21, confidence: fitted, source: kernels}
    requests_in_flight: {value: 48, source: cost_model}
    request_bytes: {value: 256, source: cost_model}
  l1_to_l0a:
    pipe: MTE1
    bytes_per_cycle: 256
    issue_cycles: {value: 1, confidence: measured, source: vtriton}
    latency_cycles: {value: 22, confidence: measured, source: vtriton}
  l1_to_l0b:
    pipe: MTE1
    bytes_per_cycle: 128
    issue_cycles: {value: 1, confidence: measured, source: mskpp}
    latency_cycles: {value: 22, confidence: measured, source: vtriton}
  l1_to_bias: {pipe: MTE1, bytes_per_cycle: 32, issue_cycles: 1, latency_cycles: 22, confidence: measured, source: mskpp}
  l1_to_fixbuf:
    pipe: Fixpipe
    bytes_per_cycle: 32
    issue_cycles: {value: 1, confidence: assumed, source: unmeasured}
    latency_cycles: {value: 15, confidence: assumed, source: mskpp}
  l0c_to_l1:
    pipe: Fixpipe
    bytes_per_cycle: 128
    issue_cycles: {value: 1, confidence: assumed, source: unmeasured}
    latency_cycles: {value: 45, confidence: assumed, source: unmeasured}
  ub_to_ub: {pipe: Vector, bytes_per_cycle: 256, issue_cycles: 0, latency_cycles: 17, confidence: measured, source: mskpp}

dma:
  sector_bytes: {value: 128, confidence: documented, source: manual}
  copies_in_flight: {value: 23, confidence: measured, source: notebook}
  img2col_setup_cycles: {value: 25, confidence: measured, source: samples}
  l1_write_stall_ratio: {value: 0.427, confidence: fitted, source: kernels}
  l1_read_stall_ratio: {value: 0.631, confidence: fitted, source: kernels}
  nd2nz_rate_ratio: {value: 0.9, confidence: documented, source: cost_model}

l2:
  size_mib: {value: 192, confidence: documented, source: platform}
  line_bytes: {value: 512, confidence: documented, source: manual}
  ways: {value: 24, confidence: documented, source: simulator}
  read_latency_cycles: {value: 200, confidence: fitted, source: kernels}
  write_latency_cycles: {value: 96, confidence: documented, source: simulator}
  bandwidth_gb_s: {value: 5960, confidence: fitted, source: kernels}
  requests_per_ns: {value: 28, confidence: assumed, source: No measured kernel reaches this rate}
  merges_per_ns: {value: 6.34, confidence: fitted, source: kernels}
  bank_period_kib: {value: 128, confidence: assumed, source: "Rows become very slow from this pitch on, says github.com/hicann/catlass"}
  bank_busy_cycles: {value: 32, confidence: fitted, source: kernels}
  queue_entries: {value: 13.4, confidence: fitted, source: kernels}
  same_line_cycles: {value: 22.2, confidence: fitted, source: kernels}

dram:
  kind: {value: HBM, confidence: documented, source: platform}
  size_gib: {value: 64, confidence: documented, source: platform}
  bandwidth_gb_s: {value: 1530, confidence: fitted, source: kernels}
  latency_cycles: {value: 214, confidence: fitted, source: kernels}
  write_latency_cycles: {value: 88.7, confidence: fitted, source: kernels}
  channel_busy_cycles: {value: 42.8, confidence: fitted, source: kernels}
  burst_overhead_bytes: {value: 48.6, confidence: fitted, source: kernels}
  drift_cycles: {value: 6000, confidence: assumed, source: unmeasured}
  turnaround_cost_ratio: {value: 0.41, confidence: fitted, source: kernels}

ai_cpu:
  confidence: assumed
  source: ai_cpu_tasks
  cores: {value: 6, confidence: documented, source: platform}
  task_us: 85
  element_ns: 3.4
  elements_per_core: {value: 32768, source: unmeasured}

dvpp:
  confidence: documented
  source: dvpp
  jpeg_decoders: 28
  jpeg_pixels_per_us: 1061.7
  video_decoders: {value: 4, confidence: assumed, source: As on the 310B}
  video_pixels_per_us: {value: 622.1, confidence: assumed, source: As on the 310B}
  resizers: 10
  resize_pixels_per_us: 2986
  aipp_pixels_per_cycle: {value: 1, confidence: assumed, source: unmeasured}
