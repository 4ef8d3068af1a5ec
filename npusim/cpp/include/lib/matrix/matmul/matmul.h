#include <npusim/matmul/object.h>
