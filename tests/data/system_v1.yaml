format_version: 1
description: A system file that extends no other
chip: 910b3
cards: 8
cards_per_server: 8
host: {launch_us: 20, collective_us: 129, graph_launch_us: 20, task_gap_us: 0.1, framework_op_us: 39, serving_step_us: 500,
  to_device_gb_s: 24.8, to_host_gb_s: 27.6, copy_latency_us: 10}
dma: {copy_gb_s: 448, copy_latency_us: 5.7}
inside: {kind: hccs, link_gb_s: 26.2, card_gb_s: 145.6, latency_us: 1.3, handshake_us: 2, reduce_rate_ratio: 0.69, unaligned_rate_ratio: 0.67}
across: {kind: roce, link_gb_s: 24.3, card_gb_s: 24.3, latency_us: 9.5, handshake_us: 9.5, reduce_rate_ratio: 1, unaligned_rate_ratio: 1}
hccl: {confidence: documented, source: library, buffer_mib: 200, slice_alignment_bytes: 16384, small_all_reduce_kib: 256,
  small_all_reduce_graph_kib: 64, pipeline_all_reduce_kib: 1024, pipeline_gather_kib: 32}
