// What CANN's headers bring of the C++ library in a CPU debug build. Programs use it without an #include.
#pragma once

#include <cmath>
#include <iomanip>
#include <iostream>
#include <map>
#include <random>
#include <set>
#include <sstream>
#include <string>
#include <vector>
