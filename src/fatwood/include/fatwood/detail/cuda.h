// For a CUDA libtorch, the names are there already.
#pragma once

#include <cuda_runtime.h>

#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAFunctions.h>
#include <c10/cuda/CUDAGraphsC10Utils.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>

#if __has_include(<cusparse.h>)
#define FATWOOD_HAS_ATEN 1
#include <ATen/cuda/CUDAContext.h>
#include <ATen/cuda/CUDAEvent.h>
#include <ATen/cuda/CUDAGraph.h>
#else
#define FATWOOD_HAS_ATEN 0
#endif

#if __has_include(<nccl.h>) && !defined(FATWOOD_NO_NCCL)
#define FATWOOD_HAS_NCCL 1
#include <nccl.h>
#else
#define FATWOOD_HAS_NCCL 0
#endif
