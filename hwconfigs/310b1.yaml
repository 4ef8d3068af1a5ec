# Little of this chip's timing is known. Each number that this file lacks is borrowed from the 910B.
format_version: 1
borrows: 910b3
description: Atlas 200I A2 or Orange Pi AIpro of 20 TOPS, 1 coupled AI core
server: 1x310b

sources:
  platform: Huawei's platform files, github.com/hicann/runtime at 681ef761
  library: Huawei's Ascend C library for this core, github.com/cannmirror/asc-devkit at 0da921b9
  board: The notes on one Orange Pi AIpro 20T in github.com/dong-12345/qwen38-27B-ascendc at 2505676
  kernels: Streaming and matmul kernels on that board, scored in reports/accuracy.md
  within_l2: Together these give the 24 to 27 GB/s that the notes on that board report for copies within 4 MB
  models: Throughputs of Ascend's ModelZoo-PyTorch on a 310B1, scored in reports/accuracy.md
  dvpp_rates: Frames a second at 1080p, in the pages on VDEC and JPEGD of Huawei's CANN 8.5 manual
  like_910b: Taken to be as on the 910B
  like_loads: The 910B lacks this path, so it is taken to be like that chip's loads into L0

clock_mhz: {value: 1224, confidence: documented, source: platform}

cores:
  confidence: documented
  source: platform
  ai_cores: 1
  vector_cores_per_ai_core: 0
  extra_vector_cores: 0

buffers:
  confidence: documented
  source: platform
  ub_kib: 248
  l1_kib: 1024
  l0a_kib: 64
  l0b_kib: 64
  l0c_kib: 128
  bias_kib: 1
  fixbuf_kib: 2

features: {value: [data_copy_pad, fixpipe], confidence: documented, source: library}
atomic_dtypes: {value: [int16, int32, float16, float32], confidence: documented, source: library}

sync:
  barrier_cycles: {value: 62, confidence: fitted, source: kernels}

vector:
  width_bytes: {value: 256, confidence: documented, source: platform}
  saturates: {value: false, confidence: assumed, source: like_910b}
  read_conflict_cycles: {value: 0, confidence: measured, source: "On that board, an add of sources 16 KiB apart is as fast as a muls"}
  instructions:
    confidence: documented
    source: platform
    add: {dtypes: [float16, float32, int16, int32]}
    sub: {dtypes: [float16, float32, int16, int32]}
    mul: {dtypes: [float16, float32, int16, int32]}
    div: {dtypes: [float16, float32]}
    max: {dtypes: [float16, float32, int16, int32]}
    min: {dtypes: [float16, float32, int16, int32]}
    and: {dtypes: [int16, uint16]}
    or: {dtypes: [int16, uint16]}
    not: {dtypes: [int16, uint16]}
    add_relu: {dtypes: [float16, float32, int16]}
    sub_relu: {dtypes: [float16, float32, int16]}
    adds: {dtypes: [float16, float32, int16, int32]}
    muls: {dtypes: [float16, float32, int16, int32]}
    maxs: {dtypes: [float16, float32, int16, int32]}
    mins: {dtypes: [float16, float32, int16, int32]}
    leaky_relu: {dtypes: [float16, float32]}
    shift: {dtypes: [int16, uint16, int32, uint32]}
    axpy: {dtypes: [float16, float32]}
    mul_add_dst: {dtypes: [float16, float32]}
    fused_mul_add: {dtypes: [float16, float32]}
    abs: {dtypes: [float16, float32]}
    relu: {dtypes: [float16, float32, int32]}
    exp: {dtypes: [float16, float32]}
    ln: {dtypes: [float16, float32]}
    sqrt: {dtypes: [float16, float32]}
    rsqrt: {dtypes: [float16, float32]}
    reciprocal: {dtypes: [float16, float32]}
    cast: {dtypes: []}
    compare: {dtypes: [float16, float32, int32]}
    select: {dtypes: [float16, float32]}
    duplicate: {dtypes: [float16, bfloat16, float32, int16, uint16, int32, uint32]}
    copy: {dtypes: [float16, bfloat16, float32, int16, uint16, int32, uint32]}
    brcb: {dtypes: [float16, bfloat16, float32, int16, uint16, int32, uint32]}
    gather: {dtypes: [float16, bfloat16, float32, int16, uint16, int32, uint32]}
    gatherb: {dtypes: [uint16, uint32]}
    gather_mask: {dtypes: [float16, bfloat16, float32, int16, uint16, int32, uint32]}
    transpose: {dtypes: [float16, int16, uint16]}
    trans_data_to_5hd: {dtypes: [float16, float32, int8, uint8, int16, uint16, int32, uint32]}
    repeat_sum: {dtypes: [float16, float32]}
    repeat_max: {dtypes: [float16, float32]}
    block_sum: {dtypes: [float16, float32]}
    block_max: {dtypes: [float16, float32]}
    pair_sum: {dtypes: [float16, float32]}
    sort: {dtypes: [float16, float32]}
  casts:
    confidence: documented
    source: platform
    float16:
      float32: [none]
      int32: [rint, round, floor, ceil, trunc]
      int16: [rint, round, floor, ceil, trunc]
      int8: [none, rint, round, floor, ceil, trunc]
      uint8: [none, rint, round, floor, ceil, trunc]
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
    int8:
      float16: [none]
    uint8:
      float16: [none]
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
  inputs:
    confidence: documented
    source: platform
    int4: {k_per_cycle: 64, outputs: [int32]}
    int8: {k_per_cycle: 32, outputs: [int32]}
    float16: {k_per_cycle: 16, outputs: [float32]}
    bfloat16: {k_per_cycle: 16, outputs: [float32]}
    hfloat32: {outputs: [float32]}
    float32: {outputs: [float32]}

paths:
  confidence: documented
  source: platform
  gm_to_ub:
    pipe: MTE2
    bytes_per_cycle: 256
    latency_cycles: {value: 168, confidence: fitted, source: kernels}
    requests_in_flight: {value: 6, confidence: assumed, source: within_l2}
  gm_to_l1:
    pipe: MTE2
    bytes_per_cycle: 256
    requests_in_flight: {value: 64, confidence: fitted, source: models}
  gm_to_l0a: {pipe: MTE2}
  gm_to_l0b: {pipe: MTE2}
  ub_to_gm:
    pipe: MTE3
    bytes_per_cycle: 128
    latency_cycles: {value: 24, confidence: fitted, source: kernels}
    requests_in_flight: {value: 6, confidence: assumed, source: within_l2}
  l1_to_gm: {pipe: MTE3}
  l0c_to_gm: {pipe: Fixpipe, bytes_per_cycle: 128}
  l0c_to_l1: {pipe: Fixpipe}
  l0c_to_ub:
    pipe: Fixpipe
    bytes_per_cycle: 128
    issue_cycles: {value: 1, confidence: assumed, source: like_loads}
    latency_cycles: {value: 22, confidence: assumed, source: like_loads}
  l1_to_l0a: {pipe: MTE1, bytes_per_cycle: 512}
  l1_to_l0b: {pipe: MTE1, bytes_per_cycle: 256}
  l1_to_bias: {pipe: MTE1}
  l1_to_fixbuf: {pipe: Fixpipe}
  l1_to_ub:
    pipe: MTE1
    bytes_per_cycle: 128
    issue_cycles: {value: 1, confidence: assumed, source: like_loads}
    latency_cycles: {value: 22, confidence: assumed, source: like_loads}
  ub_to_l1:
    pipe: MTE3
    bytes_per_cycle: 128
    issue_cycles: {value: 1, confidence: assumed, source: like_loads}
    latency_cycles: {value: 22, confidence: assumed, source: like_loads}
  ub_to_ub: {pipe: Vector}

dma:
  l1_write_stall_ratio: {value: 0.1, confidence: fitted, source: models}
  l1_read_stall_ratio: {value: 0.1, confidence: fitted, source: models}
  nd2nz_rate_ratio: {value: 0.12, confidence: fitted, source: kernels}

l2:
  size_mib: {value: 4, confidence: documented, source: platform}
  bandwidth_gb_s: {value: 313, confidence: documented, source: "256 bytes a cycle, in Huawei's platform file"}
  read_latency_cycles: {value: 140, confidence: assumed, source: within_l2}
  write_latency_cycles: {value: 140, confidence: assumed, source: within_l2}

dram:
  kind: {value: LPDDR, confidence: documented, source: board}
  size_gib: {value: 24, confidence: documented, source: board}
  bandwidth_gb_s: {value: 48, confidence: assumed, source: "With the cost of turning round, a copy then reaches the 45.5 GB/s that the board's notes cite from Huawei"}
  turnaround_cost_ratio: {value: 0.05, confidence: fitted, source: models}
  latency_cycles: {value: 223, confidence: fitted, source: kernels}
  write_latency_cycles: {value: 188, confidence: fitted, source: kernels}

ai_cpu:
  cores: {value: 4, confidence: documented, source: platform}

dvpp:
  confidence: documented
  source: dvpp_rates
  jpeg_decoders: 2
  jpeg_pixels_per_us: 530.8
  video_decoders: 4
  video_pixels_per_us: 622.1
  aipp_pixels_per_cycle: {value: 4, confidence: fitted, source: models}
  resizers: {value: 4, confidence: assumed, source: As on the first Ascend 310}
  resize_pixels_per_us: {value: 746.5, confidence: assumed, source: As on the first Ascend 310}
