#include "register/tilingdata_base.h"

namespace optiling {
BEGIN_TILING_DATA_DEF(Factors)
  TILING_DATA_FIELD_DEF(uint8_t, unused);
  TILING_DATA_FIELD_DEF_ARR(float, 2, values);
END_TILING_DATA_DEF;

BEGIN_TILING_DATA_DEF(TilingData)
  TILING_DATA_FIELD_DEF(uint32_t, totalLength);
  TILING_DATA_FIELD_DEF_STRUCT(Factors, factors);
  TILING_DATA_FIELD_DEF(uint32_t, tileNum);
END_TILING_DATA_DEF;

REGISTER_TILING_DATA_CLASS(AddCustom, TilingData)
}
