# The constants behind each row of docs/limits.md, in the order of the row's numbers.
A launch:
  - runtime.launch.MAX_BLOCKS
  - trace.budget.MAX_OPS
  - trace.budget.MAX_TRANSFERS
  - trace.budget.MAX_BARRIERS
A launch that computes its results:
  - trace.budget.MAX_COMPUTED_OPS
The steps of a launch:
  - trace.budget.MAX_STEPS
  - trace.budget.MAX_WHILE_STEPS
A kernel:
  - isa.queues.MAX_BUFFERS
  - staging.expressions.MAX_UNROLLED
  - ir.builder.MAX_CALLS
  - ir.builder.MAX_ARRAY_SCALARS
  - staging.stager.MAX_CALL_DEPTH
What a block prints:
  - isa.console.MAX_CHARACTERS
An array whose unwritten bytes are followed:
  - runtime.fresh_memory.MAX_FOLLOWED_BYTES
Values kept between timing-only launches:
  - runtime.value_history.MAX_KEPT_ARRAY_BYTES
  - runtime.value_history.MAX_KEPT_WRITES
  - runtime.value_history.MAX_KEPT_BYTES
A workload:
  - workload.host.MAX_ARRAY_BYTES
  - project.scripts.MAX_SCRIPT_BYTES
A C++ file with its headers:
  - cpp.user_files.MAX_SOURCE_BYTES
The compiler:
  - cpp.compiler.MAX_SMALL_FILE_SECONDS
  - cpp.toolchain.MAX_SECONDS
  - cpp.toolchain.MAX_MEMORY_BYTES
  - cpp.cache.MAX_CACHE_BYTES
A C++ kernel:
  - cpp.llvm.reader.MAX_INSTRUCTIONS
  - cpp.llvm.reader.MAX_GLOBAL_BYTES
  - cpp.translate.block_copies.MAX_COPY_BYTES
An operator's host code:
  - cpp.operators.host_code.MAX_HOST_SECONDS
  - cpp.operators.contexts.MAX_RANK
  - cpp.operators.planning.MAX_LIST_LENGTH
  - cpp.operators.contexts.MAX_CONTEXT_BYTES
  - cpp.operators.contexts.MAX_TILING_BYTES
An operator's description:
  - explore.op_info.MAX_FILE_BYTES
  - explore.op_info.MAX_PARAMETERS
A run:
  - views.tables.MAX_TIMELINE_ROWS
  - views.unroll.MAX_EXCERPT_INSTRUCTIONS
  - result.archive.MAX_BYTES
A sweep or a tuning:
  - explore.grid.MAX_POINTS
  - explore.journal.MAX_FILE_BYTES
  - explore.tuning.MAX_GUIDED_TRIALS
A chip or system file:
  - hardware.documents.MAX_FILE_BYTES
  - hardware.documents.MAX_NESTING
  - hardware.documents.MAX_EXTENDS
  - hardware.system.MAX_CARDS
A collective:
  - system.collectives.communicator.MAX_BYTES
  - system.collectives.benchmark.MAX_CHECKED_BYTES
  - cli.collective.MAX_SIZES
A profile:
  - replay.profile.MAX_FILE_BYTES
  - replay.profile.MAX_ROWS
  - replay.communication.MAX_FILE_BYTES
An ONNX model:
  - graph.onnx_import.MAX_FILE_BYTES
  - graph.onnx_import.MAX_NODES
  - graph.network.MAX_TASKS
  - graph.settings.MAX_CHANNELS
  - graph.check.MAX_CHECKED_BYTES
A language model:
  - graph.config.MAX_FILE_BYTES
  - graph.config.MAX_DESCRIPTION_BYTES
  - graph.config.MAX_LAYERS
  - graph.settings.MAX_TOKENS
  - graph.batching.MAX_STEPS
