// It forwards to a library of CANN's, so it is left out, and a call of it is reported.
#include "legacy_common_manager.h"

ge::graphStatus TileForLaterChips(gert::TilingContext* context) { return Load("LegacyTiling")(context); }
