#include <opdev/bfloat16.h>
#include <opdev/fp16_t.h>
#include <runtime/rt_ffts.h>

#include "check.h"

template <class T> void show(T a, T b) {
    static_assert(sizeof(T) == 2);
    T sum = a * b;
    sum += a;
    const double results[] = {a + b, a - b, a * b, a / b, -a, sum, a * 0.1f, double(b < a)};
    for (double result : results) printf("%a ", result);
    puts("");
}

int main(int, char** argv) {
    show<op::fp16_t>(atof(argv[1]), atof(argv[2]));
    show<op::bfloat16>(atof(argv[1]), atof(argv[2]));
    assert(op::fp16_t(uint16_t(0x4000)) == 2 && op::fp16_t(2).val == 0x4000 && op::bfloat16(op::fp16_t(2)) == 2);
    uint64_t address = 0;
    uint32_t length;
    assert(rtGetC2cCtrlAddr(&address, &length) == RT_ERROR_NONE && address);
}
