# Measured times of kernels whose tiling is known. The credit is that of each `source`, a GitHub repository at a commit.
#
# A series has its kernel in series/. The keys beside `cases` hold for all of its cases.
#   trust      A: the whole kernel is known. B: part of it is assumed. C: a library call, timed with events.
#   structure  The words by which the series chooses a variant of its kernel.
#   pipes_us   The busy time of each pipe, as a mean over the cores. Those busy for a fifth of the task are listed and
#              scored. Fixpipe is also listed for the fit where its time has no waits in it.
#   slow       It takes about a second or more to simulate, so only `make gate` checks it.

add_ladder:
  source: cannmirror/asc-devkit@0da921b
  chip: 910b1
  trust: A
  shape: 8192x8192
  dtype: fp16
  cases:
    - {name: '0', blocks: 1, structure: scalar loop, duration_us: 1239689.1,
       tiling: {tile_elems: 4096, buffers: 1, l2_bypass: false, bank_conflict_free: false},
       pipes_us: {aiv_scalar_us: 1233742.494}}
    - {name: '1', blocks: 1, duration_us: 6909.6,
       tiling: {tile_elems: 4096, buffers: 1, l2_bypass: false, bank_conflict_free: false},
       pipes_us: {aiv_mte2_us: 6208.762, mte3_us: 2613.205}}
    - {name: '2', blocks: 48, duration_us: 306.58,
       tiling: {tile_elems: 4096, buffers: 1, l2_bypass: false, bank_conflict_free: false},
       pipes_us: {aiv_mte2_us: 215.485}}
    - {name: '3', blocks: 48, duration_us: 268.5,
       tiling: {tile_elems: 16384, buffers: 1, l2_bypass: false, bank_conflict_free: false},
       pipes_us: {aiv_mte2_us: 184.369, mte3_us: 57.354}}
    - {name: '4', blocks: 48, duration_us: 264.02,
       tiling: {tile_elems: 16384, buffers: 2, l2_bypass: false, bank_conflict_free: false},
       pipes_us: {aiv_mte2_us: 250.528, mte3_us: 84.988}}
    - {name: '5', blocks: 48, duration_us: 187.68,
       tiling: {tile_elems: 16384, buffers: 2, l2_bypass: true, bank_conflict_free: false},
       pipes_us: {aiv_mte2_us: 175.997, mte3_us: 160.291}}
    - {name: '6', blocks: 48, duration_us: 184.52,
       tiling: {tile_elems: 16256, buffers: 2, l2_bypass: true, bank_conflict_free: true},
       pipes_us: {aiv_mte2_us: 171.611, mte3_us: 121.442}}

matmul_ladder:
  source: cannmirror/asc-devkit@0da921b
  chip: 910b1
  trust: A
  shape: 'M=8192,N=8192,K=8192'
  dtype: fp16->fp16
  cases:
    - {name: '0', blocks: 1, duration_us: 759363.98, slow: true,
       tiling: {base_mnk: [64, 64, 64], single_core_mn: [8192, 8192]},
       pipes_us: {mte1_us: 162104.184, aic_mte2_us: 582515.828, aic_scalar_us: 508787.509}}
    - {name: '1', blocks: 1, duration_us: 249467.08,
       tiling: {base_mnk: [128, 256, 64], single_core_mn: [8192, 8192]},
       pipes_us: {mac_us: 81477.188, mte1_us: 52003.703, aic_mte2_us: 195613.432, aic_scalar_us: 63608.818}}
    - {name: '2', blocks: 24, duration_us: 12541.22,
       tiling: {base_mnk: [128, 256, 64], single_core_mn: [4096, 683]},
       pipes_us: {mac_us: 3462.802, aic_mte2_us: 10177.798, aic_scalar_us: 2987.47}}
    - {name: '3', blocks: 24, duration_us: 12283.84,
       tiling: {base_mnk: [128, 256, 64], single_core_mn: [2048, 1536]},
       pipes_us: {mac_us: 3394.884, aic_mte2_us: 8616.671, aic_scalar_us: 2656.33}}
    - {name: '4', blocks: 24, duration_us: 5039.86,
       tiling: {base_mnk: [128, 256, 64], single_core_mn: [2048, 1536], depthA1: 4, depthB1: 8},
       pipes_us: {mac_us: 3116.472, mte1_us: 2332.914, aic_mte2_us: 4051.458, fixpipe_us: 44.749, aic_scalar_us: 2073.97}}
    - {name: '5', blocks: 24, duration_us: 4156.76,
       tiling: {base_mnk: [128, 256, 64], single_core_mn: [2048, 1536], depthA1: 16, depthB1: 8, stepKa: 8},
       pipes_us: {mac_us: 3352.087, mte1_us: 2750.454, aic_mte2_us: 3778.555, fixpipe_us: 47.853, aic_scalar_us: 1464.492}}
    - {name: '7', blocks: 24, duration_us: 4053.44,
       tiling: {base_mnk: [128, 256, 64], single_core_mn: [1024, 1536], depthA1: 16, depthB1: 8, stepKa: 8, m_passes: 2, const_tiling: true},
       pipes_us: {mac_us: 3163.682, mte1_us: 2609.617, aic_mte2_us: 3513.806, fixpipe_us: 45.76, aic_scalar_us: 968.616}}
    - {name: '8', blocks: 24, duration_us: 4012.44,
       tiling: {base_mnk: [128, 256, 64], single_core_mn: [1024, 1536], depthA1: 16, depthB1: 8, stepKa: 8, m_passes: 2, const_tiling: true, unit_flag: true},
       pipes_us: {mac_us: 3076.396, mte1_us: 2533.512, aic_mte2_us: 3435.584, aic_scalar_us: 1026.069}}

matmul_basic_api:
  source: cannmirror/asc-devkit@0da921b
  chip: 910b1
  trust: A
  shape: 'M=8192,N=8192,K=8192'
  dtype: fp16->fp16
  blocks: 24
  structure: prefetches
  tiling: {base_mnk: [128, 256, 64], stepKa: 8, stepKb: 4, single_core_mn: [2048, 1536], m_passes: 1, unit_flag: true}
  cases:
    - {name: '1', duration_us: 4121.16, pipes_us: {mac_us: 3081.664, mte1_us: 2538.348, aic_mte2_us: 3552.248}}

matmul_gelu:
  source: cannmirror/asc-devkit@0da921b
  chip: 910b1
  cases:
    - {name: Gelu Computation, trust: B, shape: 8192x8192, dtype: fp32, blocks: 48, duration_us: 369.827,
       pipes_us: {vec_us: 236.506, aiv_mte2_us: 316.672, mte3_us: 150.033}}
    - {name: Matmul Computation, trust: A, shape: 'M=8192,N=8192,K=8192', dtype: fp16->fp32, blocks: 24,
       structure: prefetches, duration_us: 4227.605,
       tiling: {base_mnk: [128, 256, 64], stepKa: 8, stepKb: 4, single_core_mn: [2048, 1536], unit_flag: true},
       pipes_us: {mac_us: 3083.197, mte1_us: 2516.081, aic_mte2_us: 3685.713}}
    - {name: Scenario 1, trust: A, shape: 'M=8192,N=8192,K=8192', dtype: fp16->fp32, blocks: 24,
       structure: 'prefetches, signals', duration_us: 4236.944,
       tiling: {base_mnk: [128, 256, 64], stepKa: 8, stepKb: 4, single_core_mn: [2048, 1536], unit_flag: true},
       pipes_us: {mac_us: 3083.235, mte1_us: 2520.852, aic_mte2_us: 3687.839}}

quant_group_matmul:
  source: cannmirror/asc-devkit@0da921b
  chip: 910b1
  trust: A
  shape: '8 groups of M=1024,N=8192,K=1024'
  dtype: int8->fp16
  blocks: 24
  cases:
    - {name: '0', duration_us: 583.512,
       tiling: {base_mnk: [128, 256, 128], stepKa: 8, stepKb: 4, single_core_mn: [128, 1024], aiv_per_aic: 1, workspace_slots: 1},
       pipes_us: {mac_us: 192.02, mte1_us: 168.645, aic_mte2_us: 141.648, fixpipe_us: 79.47, vec_us: 471.71, aiv_mte2_us: 139.25, aiv_scalar_us: 228.275}}
    - {name: '1', duration_us: 353.887,
       tiling: {base_mnk: [128, 256, 128], stepKa: 8, stepKb: 4, single_core_mn: [128, 1024], aiv_per_aic: 2, workspace_slots: 1},
       pipes_us: {mac_us: 192.612, mte1_us: 170.031, aic_mte2_us: 160.396, fixpipe_us: 107.662, aic_scalar_us: 143.518, vec_us: 235.871, aiv_mte2_us: 107.715, aiv_scalar_us: 122.424}}
    - {name: '2', duration_us: 299.286,
       tiling: {base_mnk: [128, 256, 128], stepKa: 8, stepKb: 4, single_core_mn: [128, 1024], aiv_per_aic: 2, workspace_slots: 4},
       pipes_us: {mac_us: 193.576, mte1_us: 173.003, aic_mte2_us: 170.193, fixpipe_us: 167.936, aic_scalar_us: 196.668, vec_us: 235.872, aiv_mte2_us: 99.321, aiv_scalar_us: 126.227}}

nd2nz_bank_conflict:
  source: cannmirror/asc-devkit@0da921b
  chip: 910b1
  trust: A
  shape: 8192x8192
  dtype: fp16
  blocks: 48
  cases:
    - {name: '144', duration_us: 151.42,
       tiling: {tile: [144, 128], core_grid: [6, 8], dst_stride_blocks: 144},
       pipes_us: {vec_us: 47.79, aiv_mte2_us: 113.856, mte3_us: 76.76}}
    - {name: '145', duration_us: 144.0,
       tiling: {tile: [144, 128], core_grid: [6, 8], dst_stride_blocks: 145},
       pipes_us: {aiv_mte2_us: 115.405, mte3_us: 76.532}}

copy_gm_to_ub:
  source: cannmirror/asc-devkit@0da921b
  chip: 910b1
  trust: A
  dtype: fp16
  blocks: 48
  cases:
    - {name: '1', shape: 12288x12288, duration_us: 564.84, slow: true,
       tiling: {tile: [1, 64]},
       pipes_us: {aiv_mte2_us: 548.161}}
    - {name: '2', shape: 12288x12288, duration_us: 233.54, tiling: {tile: [64, 64]}, pipes_us: {aiv_mte2_us: 220.772}}
    - {name: '3', shape: 12288x12288, duration_us: 215.82, tiling: {tile: [64, 1024]}, pipes_us: {aiv_mte2_us: 202.657}}
    - {name: '4', shape: 12288x12287, duration_us: 275.3, tiling: {tile: [64, 1024]}, pipes_us: {aiv_mte2_us: 259.047}}
    - {name: '5', shape: 12288x12288, structure: 4 times, duration_us: 828.06, tiling: {tile: [64, 1024]}}
    - {name: '6', shape: 12288x12288, structure: 'Four column slices, 4 times', duration_us: 365.74,
       tiling: {tile: [64, 1024]}}
    - {name: '7', shape: 6144x512, structure: Every core reads, duration_us: 539.42,
       tiling: {tile: [128, 64]},
       pipes_us: {aiv_mte2_us: 474.717}}
    - {name: '8', shape: 6144x512, structure: 'Every core reads, rotated', duration_us: 328.88,
       tiling: {tile: [128, 64]},
       pipes_us: {aiv_mte2_us: 307.38}}

copy_gm_to_l1:
  source: cannmirror/asc-devkit@0da921b
  chip: 910b1
  trust: A
  dtype: fp16
  blocks: 24
  cases:
    - {name: '1', shape: 12288x12288, duration_us: 300.7, tiling: {tile: [64, 64]}, pipes_us: {aic_mte2_us: 283.508}}
    - {name: '2', shape: 12288x12288, duration_us: 230.24, tiling: {tile: [64, 256]}, pipes_us: {aic_mte2_us: 214.519}}
    - {name: '3', shape: 12288x12287, duration_us: 438.76, tiling: {tile: [64, 256]}, pipes_us: {aic_mte2_us: 422.515}}
    - {name: '4', shape: 12288x12288, structure: 4 times, duration_us: 899.34, tiling: {tile: [64, 1024]}}
    - {name: '5', shape: 12288x12288, structure: 'Four column slices, 4 times', duration_us: 414.96,
       tiling: {tile: [64, 1024]}}
    - {name: '6', shape: 6144x512, structure: Every core reads, duration_us: 278.56,
       tiling: {tile: [256, 64]},
       pipes_us: {aic_mte2_us: 240.198}}
    - {name: '7', shape: 6144x512, structure: 'Every core reads, rotated', duration_us: 221.34,
       tiling: {tile: [256, 64]},
       pipes_us: {aic_mte2_us: 209.8}}

# The source counts ticks, which are taken to be those of the 50 MHz system timer.
ub_bank_conflict:
  source: cannmirror/asc-devkit@0da921b
  chip: 910b2
  trust: B
  shape: '4096'
  dtype: fp32
  blocks: 1
  cases:
    - {name: '1', duration_us: 47.8, tiling: {src0: '0', src1: '0x10100', dst: '0x20000'}}
    - {name: '2', duration_us: 83.34, tiling: {src0: '0', src1: '0x4000', dst: '0x10000'}}
    - {name: '3', duration_us: 83.34, tiling: {src0: '0', src1: '0x10000', dst: '0x14100'}}
    - {name: '4', duration_us: 47.78, tiling: {src0: '0', src1: '0x10100', dst: '0x4000'}}
    - {name: '5', duration_us: 75.02, tiling: {src0: '0', src1: '0x10100', dst: '0x4020'}}
    - {name: '6', duration_us: 47.8, tiling: {src0: '0', src1: '0x10100', dst: '0x10100'}}
    - {name: '7', structure: 'block stride 0, repeat stride 1', duration_us: 71.68,
       tiling: {src0: '0', src1: '0x10100', dst: '0x10100'}}
    - {name: '8', structure: 'block stride 0, repeat stride 8', duration_us: 47.78,
       tiling: {src0: '0', src1: '0x10100', dst: '0x10100'}}

# This series and the next ran on a 24-core A3 die.
pto_gemm:
  source: hw-native-sys/pto-isa@3186c38
  chip: 910b1
  trust: B
  dtype: fp16->fp32
  blocks: 24
  structure: row by row
  tiling: {base_mnk: [128, 256, 64], stepK: 4, core_grid: [4, 6]}
  cases:
    - {shape: m=1536 k=1536 n=1536, duration_us: 38.8}
    - {shape: m=6144 k=6144 n=6144, duration_us: 1506.0}

pto_conv2d:
  source: hw-native-sys/pto-isa@3186c38
  chip: 910b1
  trust: B
  dtype: fp16
  blocks: 24
  tiling: {base_mnk: [128, 256, 48], stepK: 3, core_grid: [4, 6]}
  cases:
    - {shape: 'X=[4,8,8,48,16] K=[72,96,16,16]', duration_us: 32.2}
    - {shape: 'X=[4,16,12,64,16] K=[144,192,16,16]', duration_us: 147.3}
    - {shape: 'X=[4,24,12,96,16] K=[216,288,16,16]', duration_us: 470.9}
    - {shape: 'X=[4,32,16,96,16] K=[288,384,16,16]', duration_us: 1097.9}
    - {shape: 'X=[4,40,15,128,16] K=[360,480,16,16]', duration_us: 2131.2}

# The source does not say with which tiling it measured. These are its defaults.
pto_fa_seq:
  source: hw-native-sys/pto-isa@3186c38
  chip: 910b2
  trust: B
  dtype: fp16
  tiling: {key_tile: 256, preloaded_tiles: 4, workspace_slots: 8}
  cases:
    - {shape: 'S0=S1=1024,D=128', duration_us: 20.96}
    - {shape: 'S0=S1=2048,D=128', duration_us: 32.461}
    - {shape: 'S0=S1=4096,D=128', duration_us: 88.902}
    - {shape: 'S0=S1=8192,D=128', duration_us: 292.626}
    - {shape: 'S0=S1=16384,D=128', duration_us: 909.058}
    - {shape: 'S0=S1=32768,D=128', duration_us: 3262.645, slow: true}

vtriton_micro:
  source: shane-kshongmo/vTriton@c54407b
  chip: 910b3
  trust: A
  cases:
    - {name: cube_peak_fp16, dtype: fp16, blocks: 1, duration_us: 775.756,
       pipes_us: {mac_us: 306.667, mte1_us: 224.536, aic_mte2_us: 464.618, fixpipe_us: 456.498, aic_scalar_us: 334.267}}
    - {name: scalar_peak, dtype: fp32, blocks: 1, duration_us: 3335.504, pipes_us: {aiv_scalar_us: 3334.355}}
    - {name: vector_peak_transcendental, dtype: fp16, blocks: 1, duration_us: 768.656, pipes_us: {vec_us: 677.795}}
    - {name: mte_gm_to_l1, dtype: fp16, blocks: 1, duration_us: 2382.048, pipes_us: {aic_mte2_us: 2379.397}}
    - {name: mte_l1_to_l0a, dtype: fp16, blocks: 1, duration_us: 742.476, pipes_us: {mte1_us: 741.274}}
    - {name: mte_l0c_to_gm, dtype: fp16, blocks: 1, duration_us: 588.052, pipes_us: {fixpipe_us: 581.259}}
    - {name: mte_hbm_allcore, dtype: fp16, blocks: 20, duration_us: 4355.868, pipes_us: {aic_mte2_us: 4323.495}}
    - {name: mte_gm_to_ub, dtype: fp16, blocks: 1, duration_us: 3871.736,
       pipes_us: {aiv_mte2_us: 3852.364, mte3_us: 2762.394}}
    - {name: mte_ub_to_gm, dtype: fp16, blocks: 1, duration_us: 3880.3,
       pipes_us: {aiv_mte2_us: 3859.542, mte3_us: 2766.176}}
    - {name: vector_peak_elemwise_add, dtype: fp16, blocks: 1, duration_us: 168.564,
       pipes_us: {vec_us: 144.466, aiv_scalar_us: 73.238}}
    - {name: vector_peak_elemwise_mul, dtype: fp16, blocks: 1, duration_us: 174.184,
       pipes_us: {vec_us: 150.022, aiv_scalar_us: 73.328}}
    - {name: vector_peak_elemwise_max, dtype: fp16, blocks: 1, duration_us: 157.52,
       pipes_us: {vec_us: 133.351, aiv_scalar_us: 73.266}}
    - {name: vector_peak_elemwise_min, dtype: fp16, blocks: 1, duration_us: 157.664,
       pipes_us: {vec_us: 133.357, aiv_scalar_us: 73.334}}
    - {name: mandatory_handoff_K128, dtype: fp16, blocks: 1, duration_us: 3.82,
       pipes_us: {aic_scalar_us: 1.427, aiv_scalar_us: 1.699}}
    - {name: mandatory_handoff_K256, dtype: fp16, blocks: 1, duration_us: 4.58,
       pipes_us: {aic_mte2_us: 1.041, fixpipe_us: 0.922, aic_scalar_us: 1.717, aiv_scalar_us: 1.693}}
    - {name: mandatory_handoff_K384, dtype: fp16, blocks: 1, duration_us: 5.46,
       pipes_us: {aic_mte2_us: 1.563, fixpipe_us: 1.389, aic_scalar_us: 2.104, aiv_scalar_us: 1.682}}
    - {name: mandatory_handoff_K512, dtype: fp16, blocks: 1, duration_us: 6.24,
       pipes_us: {mac_us: 1.278, aic_mte2_us: 2.063, fixpipe_us: 1.864, aic_scalar_us: 2.452, aiv_scalar_us: 1.675}}
    - {name: mandatory_handoff_K1024, dtype: fp16, blocks: 1, duration_us: 9.54,
       pipes_us: {mac_us: 2.556, aic_mte2_us: 4.096, fixpipe_us: 3.809, aic_scalar_us: 3.982}}
    - {name: mandatory_handoff_K2048, dtype: fp16, blocks: 1, duration_us: 15.96,
       pipes_us: {mac_us: 5.111, mte1_us: 3.745, aic_mte2_us: 8.011, fixpipe_us: 7.656, aic_scalar_us: 6.996}}

vtriton_triton:
  source: shane-kshongmo/vTriton@c54407b
  chip: 910b3
  trust: B
  dtype: fp32
  tiling: {tile_elems: 2048}
  cases:
    - {name: vector_add, shape: '16777216', blocks: 8192, duration_us: 307.028,
       pipes_us: {aiv_mte2_us: 102.16, aiv_scalar_us: 151.099}}
    - {name: vector_add_2x, shape: '33554432', blocks: 16384, duration_us: 605.252,
       pipes_us: {aiv_mte2_us: 203.51, aiv_scalar_us: 293.298}}
    - {name: softmax, shape: 8192x2048, blocks: 8192, duration_us: 306.968,
       pipes_us: {vec_us: 79.722, aiv_mte2_us: 72.164, aiv_scalar_us: 146.723}}
    - {name: rmsnorm, shape: 8192x2048, blocks: 8192, duration_us: 603.592,
       pipes_us: {aiv_mte2_us: 124.904, aiv_scalar_us: 391.852}}
    - {name: layernorm, shape: 8192x2048, blocks: 8192, duration_us: 612.332,
       pipes_us: {aiv_mte2_us: 216.499, aiv_scalar_us: 293.198}}

cannbot_relu:
  source: BobbyWeng/cannbot-ascendc-vs-pypto@2da58fc
  chip: 910b4
  trust: B
  dtype: fp16
  tiling: {tile_elems: 8192, buffers: 2, requested_blocks: 20}
  cases:
    - {name: '1', shape: '98304', duration_us: 1.94}
    - {name: '2', shape: '196608', duration_us: 2.16}
    - {name: '4', shape: '393216', duration_us: 2.46}
    - {name: '8', shape: '786432', duration_us: 2.96}
    - {name: '16', shape: '1572864', duration_us: 3.96}
    - {name: '32', shape: '3145728', duration_us: 5.861}
    - {name: '64', shape: '6291456', duration_us: 9.48}

# The shape is in bytes. Copies too short for the event timer are left out.
device_copy:
  trust: C
  dtype: int8
  cases:
    - {source: ychy7001/ascend310p-llm@f36f9ce, name: 310p1 128 MiB, chip: 310p1, shape: '134217728',
       duration_us: 1657.838}
    - {source: Kirrito-k423/GroundUpScale@8e6c36a, name: 910b2 16 MiB, chip: 910b2, shape: '16777216',
       duration_us: 10.554}
    - {source: Kirrito-k423/GroundUpScale@8e6c36a, name: 910b2 64 MiB, chip: 910b2, shape: '67108864',
       duration_us: 26.856}
    - {source: Kirrito-k423/GroundUpScale@8e6c36a, name: 910b2 128 MiB, chip: 910b2, shape: '134217728',
       duration_us: 184.798}
    - {source: Kirrito-k423/GroundUpScale@8e6c36a, name: 910b2 160 MiB, chip: 910b2, shape: '167772160',
       duration_us: 267.789}
    - {source: Kirrito-k423/GroundUpScale@8e6c36a, name: 910b2 192 MiB, chip: 910b2, shape: '201326592',
       duration_us: 320.018}
    - {source: Kirrito-k423/GroundUpScale@8e6c36a, name: 910b2 224 MiB, chip: 910b2, shape: '234881024',
       duration_us: 373.944}
