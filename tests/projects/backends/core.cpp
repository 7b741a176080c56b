#include <fmt/format.h>

extern "C" int fmt_version() { return FMT_VERSION; }
