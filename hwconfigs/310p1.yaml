format_version: 1
extends: 310p3
description: Atlas 300I, 10 coupled AI cores, 24 GB

cores:
  ai_cores: {value: 10, confidence: documented, source: platform}
  extra_vector_cores: {value: 8, confidence: documented, source: platform}
ai_cpu:
  cores: {value: 8, confidence: documented, source: platform}
