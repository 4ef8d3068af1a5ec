// Graphs that are captured from streams. Compiled models are not simulated.
#pragma once

#include "acl/acl_rt.h"

enum aclmdlRICaptureMode {
    ACL_MODEL_RI_CAPTURE_MODE_GLOBAL, ACL_MODEL_RI_CAPTURE_MODE_THREAD_LOCAL, ACL_MODEL_RI_CAPTURE_MODE_RELAXED,
};

inline aclError aclmdlRICaptureBegin(aclrtStream stream, aclmdlRICaptureMode) { return NPUSIM_FORWARD(stream); }
inline aclError aclmdlRICaptureEnd(aclrtStream stream, aclmdlRI* graph) {
    return NPUSIM_FORWARD(stream, result(graph));
}
inline aclError aclmdlRIExecuteAsync(aclmdlRI graph, aclrtStream stream) { return NPUSIM_FORWARD(graph, stream); }
inline aclError aclmdlRIDestroy(aclmdlRI graph) { return NPUSIM_FORWARD(graph); }
inline aclError aclmdlRIDebugJsonPrint(aclmdlRI, const char*, uint32_t) { return ACL_SUCCESS; }  // writes no file

typedef struct aclmdlDesc aclmdlDesc;
typedef struct aclmdlDataset aclmdlDataset;

NPUSIM_UNSIMULATED(aclError, aclmdlRIExecute)
NPUSIM_UNSIMULATED(aclError, aclmdlRICaptureGetInfo)
NPUSIM_UNSIMULATED(aclError, aclmdlLoadFromFile)
NPUSIM_UNSIMULATED(aclError, aclmdlLoadFromMem)
NPUSIM_UNSIMULATED(aclError, aclmdlUnload)
NPUSIM_UNSIMULATED(aclError, aclmdlExecute)
NPUSIM_UNSIMULATED(aclError, aclmdlExecuteAsync)
NPUSIM_UNSIMULATED(aclmdlDesc*, aclmdlCreateDesc)
NPUSIM_UNSIMULATED(aclError, aclmdlGetDesc)
NPUSIM_UNSIMULATED(aclError, aclmdlDestroyDesc)
NPUSIM_UNSIMULATED(size_t, aclmdlGetNumInputs)
NPUSIM_UNSIMULATED(size_t, aclmdlGetNumOutputs)
NPUSIM_UNSIMULATED(size_t, aclmdlGetInputSizeByIndex)
NPUSIM_UNSIMULATED(size_t, aclmdlGetOutputSizeByIndex)
NPUSIM_UNSIMULATED(aclmdlDataset*, aclmdlCreateDataset)
NPUSIM_UNSIMULATED(aclError, aclmdlAddDatasetBuffer)
NPUSIM_UNSIMULATED(aclDataBuffer*, aclmdlGetDatasetBuffer)
NPUSIM_UNSIMULATED(aclError, aclmdlDestroyDataset)
