format_version: 1
extends: 910b3
description: Atlas A2, 24 AI cores, 64 GiB

cores:
  ai_cores: {value: 24, confidence: documented, source: platform}
