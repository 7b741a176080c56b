#include <hip/hip_runtime.h>

#include "factor.h"

#define STEPS 4

static __device__ float offset;

namespace {
__global__ void scale(float* data) {
  int unused;
#pragma unroll STEPS
  for (int i = 0; i < 16; ++i) data[16 * threadIdx.x + i] = data[i] * FACTOR + offset;
}
}  // namespace

extern "C" int launch(float* data, float value) {
  if (hipError_t error = hipMemcpyToSymbol(HIP_SYMBOL(offset), &value, sizeof value)) return error;
  scale<<<1, 64>>>(data);
  return hipGetLastError();
}
