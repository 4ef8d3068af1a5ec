// Only later chips need this, though its name does not say so.
#include "../op_kernel/arch35/scale_each_dag.h"

int graph_size() { return sizeof(ScaleEachGraph); }
