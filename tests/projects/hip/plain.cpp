#include "factor.h"

extern "C" int factor() { return FACTOR; }
