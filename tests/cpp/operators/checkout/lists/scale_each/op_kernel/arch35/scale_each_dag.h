// The kernel of later chips. The host code that all chips share includes it.
#include "atvoss/util/dag.h"

using ScaleEachGraph = DAGSch<Elems<>>;
