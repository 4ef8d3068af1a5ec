// Ascend C's kernel API, as npusim simulates it.
#pragma once

// Each of these needs the ones before it.
#include <kernel_tiling/kernel_tiling.h>
#include <npusim/bridge.h>
#include <npusim/launch.h>
#include <npusim/language.h>
#include <npusim/constants.h>
#include <npusim/generated/enums.h>
#include <npusim/traits.h>
#include <npusim/tensors.h>
#include <npusim/generated/structures.h>
#include <npusim/generated/instructions.h>
#include <npusim/pipe.h>
#include <npusim/control.h>
#include <npusim/tensor_lists.h>
#include <npusim/moves.h>
#include <npusim/vector.h>
#include <npusim/scalars.h>
#include <npusim/intrinsics.h>
#include <npusim/raw_instructions.h>
#include <npusim/internals.h>
#include <npusim/debug.h>
#include <npusim/high_level.h>
#include <npusim/unsimulated.h>
#include <npusim/generated/unsimulated.h>
#include <npusim/hccl.h>
