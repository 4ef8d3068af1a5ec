format_version: 1
extends: 8x910b
description: Two Atlas A2 servers, joined by a 200 Gbit/s RoCE port on each card
cards: 16
