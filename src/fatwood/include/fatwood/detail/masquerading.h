// Up to torch 2.10, hipify renamed c10::cuda to c10::hip, while tensors still say `cuda`.
// The plain HIP streams and guards compile, and fail on such a tensor; the masquerading ones work.
#pragma once

#include <ATen/hip/impl/HIPCachingAllocatorMasqueradingAsCUDA.h>
#include <ATen/hip/impl/HIPGuardImplMasqueradingAsCUDA.h>
#include <ATen/hip/impl/HIPStreamMasqueradingAsCUDA.h>

#define C10_CUDA_CHECK C10_HIP_CHECK
#define C10_CUDA_CHECK_WARN C10_HIP_CHECK_WARN
#define C10_CUDA_CLEAR_ERROR C10_HIP_CLEAR_ERROR
#define C10_CUDA_ERROR_HANDLED C10_HIP_ERROR_HANDLED
#define C10_CUDA_IGNORE_ERROR C10_HIP_IGNORE_ERROR
#define C10_CUDA_KERNEL_LAUNCH_CHECK C10_HIP_KERNEL_LAUNCH_CHECK

namespace c10::cuda {

using namespace hip;  // What is declared below hides what it brings.

using CUDAStream = hip::HIPStreamMasqueradingAsCUDA;
using CUDAGuard = hip::HIPGuardMasqueradingAsCUDA;
using OptionalCUDAGuard = hip::OptionalHIPGuardMasqueradingAsCUDA;
using CUDAStreamGuard = hip::HIPStreamGuardMasqueradingAsCUDA;
using OptionalCUDAStreamGuard = hip::OptionalHIPStreamGuardMasqueradingAsCUDA;
using CUDAMultiStreamGuard = hip::HIPMultiStreamGuardMasqueradingAsCUDA;
using CUDAStreamCaptureModeGuard = hip::HIPStreamCaptureModeGuard;

inline CUDAStream getCurrentCUDAStream(DeviceIndex device = -1) {
  return hip::getCurrentHIPStreamMasqueradingAsCUDA(device);
}

inline CUDAStream getDefaultCUDAStream(DeviceIndex device = -1) {
  return hip::getDefaultHIPStreamMasqueradingAsCUDA(device);
}

inline void setCurrentCUDAStream(CUDAStream stream) {
  hip::setCurrentHIPStreamMasqueradingAsCUDA(stream);
}

inline CUDAStream getStreamFromPool(bool is_high_priority = false, DeviceIndex device = -1) {
  return hip::getStreamFromPoolMasqueradingAsCUDA(is_high_priority, device);
}

inline CUDAStream getStreamFromPool(int priority, DeviceIndex device = -1) {
  return CUDAStream(hip::getStreamFromPool(priority, device));
}

inline CUDAStream getStreamFromExternal(hipStream_t stream, DeviceIndex device) {
  return hip::getStreamFromExternalMasqueradingAsCUDA(stream, device);
}

namespace CUDACachingAllocator {

using namespace hip::HIPCachingAllocator;
using CUDAAllocator = hip::HIPCachingAllocator::HIPAllocator;
using hip::HIPCachingAllocatorMasqueradingAsCUDA::get;

inline void recordStream(const DataPtr& data, CUDAStream stream) {
  hip::HIPCachingAllocatorMasqueradingAsCUDA::recordStreamMasqueradingAsCUDA(data, stream);
}

}  // namespace CUDACachingAllocator
}  // namespace c10::cuda

// at::cuda uses both namespaces, so there these names would be ambiguous.
namespace at::cuda {
using c10::cuda::getStreamFromExternal;
using c10::cuda::getStreamFromPool;
}  // namespace at::cuda
