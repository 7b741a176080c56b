// For a ROCm libtorch: its headers, which hipify renamed, and CUDA's names for what they declare.
#pragma once

#ifndef __HIP_PLATFORM_AMD__
#define __HIP_PLATFORM_AMD__ 1
#endif
#ifndef USE_ROCM
#define USE_ROCM 1
#endif
#ifndef HIPBLAS_V2
#define HIPBLAS_V2
#endif

#include <hip/hip_runtime.h>

#include <c10/hip/HIPCachingAllocator.h>
#include <c10/hip/HIPException.h>
#include <c10/hip/HIPFunctions.h>
#include <c10/hip/HIPGraphsC10Utils.h>
#include <c10/hip/HIPGuard.h>
#include <c10/hip/HIPStream.h>

#if __has_include(<hipsparse/hipsparse.h>)
#define FATWOOD_HAS_ATEN 1
#include <ATen/hip/HIPContext.h>
#include <ATen/hip/HIPEvent.h>
#include <ATen/hip/HIPGraph.h>
#else
#define FATWOOD_HAS_ATEN 0
#endif

// RCCL keeps NCCL's names.
#if __has_include(<rccl/rccl.h>) && !defined(FATWOOD_NO_NCCL)
#define FATWOOD_HAS_NCCL 1
#include <rccl/rccl.h>
#else
#define FATWOOD_HAS_NCCL 0
#endif

// From torch 2.11, hipify leaves torch's own names alone. The headers tell which hipify made them,
// where the version of a nightly or a fork may not.
#ifndef C10_CUDA_CHECK
#include "masquerading.h"
#endif

#include "runtime_names.h"
