#include "check.h"
#include "tiling/tiling_api.h"

using namespace matmul_tiling;
using namespace platform_ascendc;

int main(int argc, char** argv) {
    PlatformAscendC* platform = PlatformAscendCManager::GetInstance(argc > 2 ? argv[2] : nullptr);
    SCENARIO("platform") {
        uint64_t ub, l0c;
        platform->GetCoreMemSize(CoreMemType::UB, ub);
        platform->GetCoreMemSize(CoreMemType::L0_C, l0c);
        printf("%u %u %lu %lu %d %u", platform->GetCoreNumAic(), platform->GetCoreNumAiv(), ub, l0c,
               platform->GetSocVersion() == SocVersion::ASCEND910B, platform->CalcTschBlockDim(7, 20, 40));
        return 0;
    }
    MultiCoreMatmulTiling search(*platform);
    PlatformInfo info{SocVersion::ASCEND910B, 512 << 10, 4 << 10, 192 << 10, 64 << 10, 64 << 10};
    SCENARIO("small_l0c") search = MultiCoreMatmulTiling(info);
    info.l0ASize /= 2;
    SCENARIO("small_l0a") search = MultiCoreMatmulTiling(info);
    search.SetDim(8);
    search.SetAType(TPosition::GM, CubeFormat::ND, DataType::DT_INT8);
    search.SetBType(TPosition::GM, CubeFormat::ND, DataType::DT_INT8, true);
    search.SetCType(TPosition::GM, CubeFormat::ND, DataType::DT_INT32);
    search.SetOrgShape(512, 640, 1024);
    search.SetShape(512, 640, 1024);
    search.SetBias(true);
    search.SetTraverse(MatrixTraverse::FIRSTN);
    search.SetFixSplit(64, -1, -1);
    SCENARIO("matmul") search.SetBufferSpace(-1, -1, -1);
    SCENARIO("batch") search.SetScaleAType(TPosition::GM, CubeFormat::ND);
    optiling::TCubeTiling host_tiling;
    OK(search.GetTiling(host_tiling));
    host_tiling.set_stepM(3);
    TCubeTiling tiling;
    host_tiling.SaveToBuffer(&tiling, host_tiling.GetDataSize());
    SCENARIO("small_l0c") assert(tiling.baseN == 16);
    int cores, along_m, along_n;
    OK(search.GetCoreNum(cores, along_m, along_n));
    assert(cores == tiling.usedCoreNum && search.GetBaseM() == 64 && tiling.Kb == 1024 && tiling.stepM == 3);
    for (size_t i = 0; i < sizeof(tiling) / 4; i++) printf("%d ", ((int*)&tiling)[i]);
}
