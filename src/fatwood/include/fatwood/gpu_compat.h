// Lets C++ that is written in CUDA's spelling compile against a CUDA or a ROCm libtorch.
// Include it first, in place of the CUDA runtime's and torch's own GPU headers.
#pragma once

// A ROCm libtorch ships c10/cuda too, but only it has c10/hip.
#if defined(__HIP_PLATFORM_AMD__) || defined(USE_ROCM) || __has_include(<c10/hip/HIPStream.h>)
#define FATWOOD_ROCM 1
#define FATWOOD_TORCH_GPU_LIBRARY "libtorch_hip.so"
#include "detail/rocm.h"
#else
#define FATWOOD_ROCM 0
#define FATWOOD_TORCH_GPU_LIBRARY "libtorch_cuda.so"
#include "detail/cuda.h"
#endif

#if !FATWOOD_HAS_ATEN
#pragma message("No cuSPARSE or hipSPARSE headers: leaving out at::cuda's events and graphs")
#endif

// torch's GPU operators register themselves when their library loads, and no program names them.
// So `--as-needed` drops that library, unless something refers to one of its symbols.
#if !defined(FATWOOD_NO_FORCE_LOAD) && !defined(__CUDA_ARCH__) && !defined(__HIP_DEVICE_COMPILE__)
namespace fatwood::detail {
__attribute__((visibility("default"))) int warp_size() __asm__("_ZN2at4cuda9warp_sizeEv");

// A constructor, as `--gc-sections` would discard anything else.
__attribute__((constructor)) static void keep_gpu_library() { __asm__ volatile("" ::"r"(&warp_size)); }
}  // namespace fatwood::detail
#endif
