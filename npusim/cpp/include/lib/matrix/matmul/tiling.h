#include <npusim/matmul/config.h>
