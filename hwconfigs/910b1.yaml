format_version: 1
extends: 910b2
description: Atlas A2, 24 AI cores at 1850 MHz, 64 GiB

clock_mhz: {value: 1850, confidence: documented, source: platform}
