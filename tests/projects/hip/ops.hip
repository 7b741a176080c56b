#include <hip/hip_runtime.h>
#include <torch/library.h>

extern "C" int factor();

__global__ void halve(c10::Half* data) { data[threadIdx.x] = float(data[threadIdx.x]) / 2; }

TORCH_LIBRARY(hip_scale, library) {
  library.def("factor", []() -> int64_t { return factor(); });
}
