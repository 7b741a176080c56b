// Uses every name of fatwood/gpu_compat.h, in CUDA's spelling, and checks the results on a GPU.
#include <fatwood/gpu_compat.h>

#include <ATen/Context.h>
#include <ATen/ops/ones.h>
#include <dlfcn.h>
#include <torch/cuda.h>

#include <cstdio>
#include <set>
#include <string>
#include <type_traits>

#define OK C10_CUDA_CHECK
#define EXPECT TORCH_CHECK

static_assert(FATWOOD_HAS_ATEN);

namespace {

__device__ int symbol;
__global__ void add(int* value, int more) { *value += more; }

void launch_add(int* value, int more, cudaStream_t stream) {
#if defined(__CUDACC__) || defined(__HIPCC__)
  add<<<1, 1, 0, stream>>>(value, more);
#else  // So that a host compiler can check the file.
  void* arguments[] = {&value, &more};
  OK(cudaLaunchKernel(add, 1, 1, arguments, 0, stream));
#endif
  C10_CUDA_KERNEL_LAUNCH_CHECK();
}

int read(const int* value) {
  int copy = 0;
  OK(cudaDeviceSynchronize());
  OK(cudaMemcpy(&copy, value, sizeof copy, cudaMemcpyDeviceToHost));
  return copy;
}

void errors() {
  const std::set<cudaError_t> all = {
      cudaErrorAssert, cudaErrorCudartUnloading, cudaErrorIllegalAddress,
      cudaErrorInitializationError, cudaErrorInsufficientDriver, cudaErrorInvalidConfiguration,
      cudaErrorInvalidDevice, cudaErrorInvalidDeviceFunction, cudaErrorInvalidDevicePointer,
      cudaErrorInvalidMemcpyDirection, cudaErrorInvalidResourceHandle, cudaErrorInvalidValue,
      cudaErrorLaunchFailure, cudaErrorLaunchOutOfResources, cudaErrorMemoryAllocation,
      cudaErrorNoDevice, cudaErrorNoKernelImageForDevice, cudaErrorNotReady, cudaErrorNotSupported,
      cudaErrorPeerAccessAlreadyEnabled, cudaErrorPeerAccessNotEnabled,
      cudaErrorStreamCaptureInvalidated, cudaErrorStreamCaptureUnsupported, cudaErrorUnknown};
  EXPECT(all.size() == 24 && !all.count(cudaSuccess));
  EXPECT(C10_CUDA_ERROR_HANDLED(cudaSetDevice(9999)) == cudaErrorInvalidDevice);
  EXPECT(*cudaGetErrorName(cudaPeekAtLastError()) && *cudaGetErrorString(cudaGetLastError()));
  C10_CUDA_IGNORE_ERROR(cudaSetDevice(9999));
  C10_CUDA_CLEAR_ERROR();
  C10_CUDA_CHECK_WARN(cudaGetLastError());
  AT_CUDA_CHECK(cudaGetLastError());
}

void devices() {
  int count, device, number;
  OK(cudaGetDeviceCount(&count));
  OK(cudaGetDevice(&device));
  EXPECT(count == c10::cuda::device_count() && device == c10::cuda::current_device());
  EXPECT(torch::cuda::is_available() && count == int(torch::cuda::device_count()));
  torch::cuda::manual_seed_all(0);
  c10::cuda::set_device(0);
  c10::cuda::device_synchronize();
  cudaDeviceProp properties;
  OK(cudaGetDeviceProperties(&properties, 0));
  const cudaUUID_t uuid = properties.uuid;
  EXPECT(sizeof uuid.bytes == 16 && properties.warpSize == at::cuda::warp_size());
  EXPECT(properties.major == at::cuda::getCurrentDeviceProperties()->major);
  for (cudaDeviceAttr attribute :
       {cudaDevAttrClockRate, cudaDevAttrComputeCapabilityMajor, cudaDevAttrComputeCapabilityMinor,
        cudaDevAttrCooperativeLaunch, cudaDevAttrGlobalMemoryBusWidth, cudaDevAttrL2CacheSize,
        cudaDevAttrManagedMemory, cudaDevAttrMaxBlockDimX, cudaDevAttrMaxBlockDimY,
        cudaDevAttrMaxBlockDimZ, cudaDevAttrMaxGridDimX, cudaDevAttrMaxGridDimY,
        cudaDevAttrMaxGridDimZ, cudaDevAttrMaxRegistersPerBlock, cudaDevAttrMaxSharedMemoryPerBlock,
        cudaDevAttrMaxSharedMemoryPerBlockOptin, cudaDevAttrMaxSharedMemoryPerMultiprocessor,
        cudaDevAttrMaxThreadsPerBlock, cudaDevAttrMaxThreadsPerMultiProcessor,
        cudaDevAttrMemoryClockRate, cudaDevAttrMemoryPoolsSupported, cudaDevAttrMultiProcessorCount,
        cudaDevAttrWarpSize}) {
    OK(cudaDeviceGetAttribute(&number, attribute, 0));
  }
  EXPECT(number == properties.warpSize);
  for (cudaLimit limit : {cudaLimitMallocHeapSize, cudaLimitStackSize}) {
    size_t bytes;
    OK(cudaDeviceGetLimit(&bytes, limit));
    OK(cudaDeviceSetLimit(limit, bytes));
  }
  char bus[32];
  OK(cudaDeviceGetPCIBusId(bus, sizeof bus, 0));
  OK(cudaDeviceGetByPCIBusId(&number, bus));
  EXPECT(number == 0);
  OK(cudaDriverGetVersion(&number));
  OK(cudaRuntimeGetVersion(&number));
  unsigned flags;
  OK(cudaSetDeviceFlags(cudaDeviceScheduleAuto | cudaDeviceMapHost));
  OK(cudaGetDeviceFlags(&flags));
  EXPECT(!(flags & (cudaDeviceScheduleSpin | cudaDeviceScheduleYield | cudaDeviceScheduleBlockingSync)));
  OK(cudaDeviceCanAccessPeer(&number, 0, count - 1));
  if (number) {
    OK(cudaDeviceEnablePeerAccess(count - 1, 0));
    OK(cudaDeviceDisablePeerAccess(count - 1));
  }
}

cudaMemoryType type_of(const void* address) {
  cudaPointerAttributes attributes;
  OK(cudaPointerGetAttributes(&attributes, address));
  return attributes.type;
}

void allocations() {
  size_t free, total, pitch;
  OK(cudaMemGetInfo(&free, &total));
  EXPECT(0 < free && free <= total && type_of(&free) == cudaMemoryTypeUnregistered);
  int* value;
  void* mapped;
  OK(cudaMallocHost(&value, 4));
  EXPECT(type_of(value) == cudaMemoryTypeHost);
  OK(cudaFreeHost(value));
  const unsigned flags = cudaHostAllocMapped | cudaHostAllocPortable | cudaHostAllocWriteCombined;
  OK(cudaHostAlloc(&value, 4, cudaHostAllocDefault | flags));
  OK(cudaHostGetDevicePointer(&mapped, value, 0));
  OK(cudaFreeHost(value));
  alignas(4096) static char page[4096];
  OK(cudaHostRegister(
      page, sizeof page, cudaHostRegisterDefault | cudaHostRegisterMapped | cudaHostRegisterPortable));
  OK(cudaHostUnregister(page));
  for (unsigned attachment : {cudaMemAttachGlobal, cudaMemAttachHost}) {
    OK(cudaMallocManaged(&value, 4, attachment));
    EXPECT(type_of(value) == cudaMemoryTypeManaged);
    OK(cudaFree(value));
  }
  OK(cudaMallocPitch(&value, &pitch, 4, 2));
  OK(cudaMemset2D(value, pitch, 1, 4, 2));
  OK(cudaMemset2DAsync(value, pitch, 2, 4, 1));
  OK(cudaMemcpy2DAsync(page, 4, value, pitch, 4, 2, cudaMemcpyDefault));
  OK(cudaMemcpy2D(page, 4, value, pitch, 4, 2, cudaMemcpyDeviceToHost));
  EXPECT(page[0] == 2 && page[4] == 1 && type_of(value) == cudaMemoryTypeDevice);
  OK(cudaFree(value));
}

void pools() {
  cudaMemPool_t pool;
  uint64_t threshold;
  OK(cudaDeviceGetDefaultMemPool(&pool, 0));
  OK(cudaMemPoolGetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &threshold));
  OK(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &threshold));
  int *first, *second;
  OK(cudaMallocAsync(&first, 4, cudaStreamPerThread));
  OK(cudaMallocFromPoolAsync(&second, 4, pool, cudaStreamLegacy));
  OK(cudaFreeAsync(first, cudaStreamPerThread));
  OK(cudaFreeAsync(second, cudaStreamLegacy));
  OK(cudaMemPoolTrimTo(pool, 0));
}

void copies(int* value) {
  int seven = 7, copy = 0;
  const cudaMemcpyKind up = cudaMemcpyHostToDevice;
  OK(cudaMemcpy(&copy, &seven, 4, cudaMemcpyHostToHost));
  OK(cudaMemcpyAsync(value, &copy, 4, up));
  OK(cudaMemcpy(value + 1, value, 4, cudaMemcpyDeviceToDevice));
  OK(cudaMemcpyPeer(value + 2, 0, value + 1, 0, 4));
  OK(cudaMemcpyPeerAsync(value + 3, 0, value + 2, 0, 4));
  EXPECT(read(value + 3) == 7);
  void* address;
  OK(cudaMemcpyToSymbolAsync(symbol, &copy, 4, 0, up));
  OK(cudaMemcpyToSymbol(symbol, &seven, 4));
  OK(cudaMemcpyFromSymbolAsync(&copy, symbol, 4, 0, cudaMemcpyDeviceToHost));
  OK(cudaMemcpyFromSymbol(&copy, symbol, 4));
  OK(cudaGetSymbolAddress(&address, symbol));
  EXPECT(copy == 7 && read(static_cast<int*>(address)) == 7);
}

// A handle opens only in another process, so opening it here must fail.
void sharing(int* value) {
  cudaIpcMemHandle_t memory{};
  cudaIpcEventHandle_t handle{};
  cudaEvent_t event, opened;
  void* address = nullptr;
  OK(cudaEventCreateWithFlags(&event, cudaEventInterprocess | cudaEventDisableTiming));
  OK(cudaIpcGetEventHandle(&handle, event));
  OK(cudaIpcGetMemHandle(&memory, value));
  EXPECT(cudaIpcOpenEventHandle(&opened, handle) != cudaSuccess);
  EXPECT(cudaIpcOpenMemHandle(&address, memory, cudaIpcMemLazyEnablePeerAccess) != cudaSuccess);
  EXPECT(cudaIpcCloseMemHandle(address) != cudaSuccess);
  C10_CUDA_CLEAR_ERROR();
  OK(cudaEventDestroy(event));
}

void streams_and_events() {
  cudaStream_t plain, free_running, urgent;
  int lowest, highest, priority, calls = 0;
  unsigned flags;
  OK(cudaDeviceGetStreamPriorityRange(&lowest, &highest));
  OK(cudaStreamCreate(&plain));
  OK(cudaStreamCreateWithFlags(&free_running, cudaStreamNonBlocking));
  OK(cudaStreamCreateWithPriority(&urgent, cudaStreamDefault, highest));
  OK(cudaStreamGetFlags(free_running, &flags));
  OK(cudaStreamGetPriority(urgent, &priority));
  EXPECT(flags == cudaStreamNonBlocking && priority == highest);
  cudaEvent_t start, end;
  OK(cudaEventCreate(&start));
  OK(cudaEventCreate(&end, cudaEventDefault | cudaEventBlockingSync));
  OK(cudaEventRecord(start));
  OK(cudaStreamWaitEvent(plain, start));
  const cudaHostFn_t count = [](void* total) { ++*static_cast<int*>(total); };
  const cudaStreamCallback_t callback = [](cudaStream_t, cudaError_t, void* total) {
    ++*static_cast<int*>(total);
  };
  OK(cudaLaunchHostFunc(plain, count, &calls));
  OK(cudaStreamAddCallback(plain, callback, &calls, 0));
  OK(cudaEventRecord(end, plain));
  OK(cudaEventSynchronize(end));
  OK(cudaStreamSynchronize(plain));
  float milliseconds = -1;
  OK(cudaEventElapsedTime(&milliseconds, start, end));
  EXPECT(calls == 2 && milliseconds >= 0);
  EXPECT(cudaEventQuery(end) == cudaSuccess && cudaStreamQuery(plain) == cudaSuccess);
  for (cudaEvent_t event : {start, end}) OK(cudaEventDestroy(event));
  for (cudaStream_t stream : {plain, free_running, urgent}) OK(cudaStreamDestroy(stream));
}

void kernels(int* value) {
  const cudaFuncAttribute shared = cudaFuncAttributeMaxDynamicSharedMemorySize;
  cudaFuncAttributes attributes;
  int blocks, threads, more = 2;
  OK(cudaFuncSetAttribute(add, shared, 1024));
  OK(cudaFuncSetAttribute(add, cudaFuncAttributePreferredSharedMemoryCarveout, 50));
  OK(cudaFuncGetAttributes(&attributes, add));
  OK(cudaOccupancyMaxPotentialBlockSize(&blocks, &threads, add));
  OK(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, add, threads, 0));
  EXPECT(blocks > 0 && threads <= attributes.maxThreadsPerBlock);
  void* arguments[] = {&value, &more};
  OK(cudaMemset(value, 0, 4));
  launch_add(value, 1, nullptr);
  OK(cudaLaunchKernel(add, 1, 1, arguments));
  OK(cudaLaunchCooperativeKernel(add, 1, 1, arguments, 0, nullptr));
  EXPECT(read(value) == 5);
}

void graphs(int* value) {
  const cudaStream_t stream = at::cuda::getStreamFromPool();
  cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
  OK(cudaThreadExchangeStreamCaptureMode(&mode));
  EXPECT(mode == cudaStreamCaptureModeGlobal);
  OK(cudaThreadExchangeStreamCaptureMode(&mode));
  OK(cudaMemsetAsync(value, 0, 4, stream));
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusInvalidated;
  unsigned long long id;
  cudaGraph_t graph, clone, empty;
  OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
  launch_add(value, 3, stream);
  OK(cudaStreamGetCaptureInfo(stream, &status, &id));
  EXPECT(status == cudaStreamCaptureStatusActive);
  OK(cudaStreamEndCapture(stream, &graph));
  OK(cudaStreamIsCapturing(stream, &status));
  EXPECT(status == cudaStreamCaptureStatusNone);
  cudaGraphNode_t nodes[2];
  size_t count = 2;
  OK(cudaGraphCreate(&empty, 0));
  OK(cudaGraphClone(&clone, graph));
  OK(cudaGraphGetNodes(clone, nodes, &count));
  cudaGraphExec_t executables[3];
  OK(cudaGraphInstantiate(&executables[0], graph));
  OK(cudaGraphInstantiate(&executables[1], graph, nullptr, nullptr, 0));
  OK(cudaGraphInstantiateWithFlags(&executables[2], clone, cudaGraphInstantiateFlagAutoFreeOnLaunch));
  for (cudaGraphExec_t executable : executables) {
    OK(cudaGraphUpload(executable, stream));
    OK(cudaGraphLaunch(executable, stream));
    OK(cudaGraphExecDestroy(executable));
  }
  EXPECT(count == 1 && read(value) == 9);
  for (cudaGraph_t one : {graph, clone, empty}) OK(cudaGraphDestroy(one));
}

void torch_streams_and_guards() {
  const at::Tensor tensor = at::ones({1}, at::kCUDA);
  const c10::cuda::CUDAGuard guard(tensor.device());
  const at::cuda::OptionalCUDAGuard optional(at::device_of(tensor));
  const at::cuda::CUDAStream usual = at::cuda::getDefaultCUDAStream();
  const c10::cuda::CUDAStream pooled = c10::cuda::getStreamFromPool(true), other = at::cuda::getStreamFromPool(-1, 0);
  static_assert(std::is_same_v<decltype(at::cuda::getStreamFromPool()), at::cuda::CUDAStream>);
  EXPECT(usual.device() == tensor.device());
  EXPECT(at::cuda::getStreamFromExternal(pooled.stream(), 0).stream() == pooled.stream());
  {
    const at::cuda::CUDAStreamGuard outer(pooled);
    const c10::cuda::OptionalCUDAStreamGuard inner(other.unwrap());
    EXPECT(c10::cuda::getCurrentCUDAStream() == other);
    const at::cuda::CUDAMultiStreamGuard several(pooled);
    EXPECT(at::cuda::getCurrentCUDAStream(0) == pooled);
  }
  EXPECT(at::cuda::getCurrentCUDAStream() == usual);
  at::cuda::setCurrentCUDAStream(usual);
  const c10::cuda::CUDAStreamCaptureModeGuard relaxed(cudaStreamCaptureModeRelaxed);
}

void torch_events_and_graphs() {
  at::Tensor tensor = at::ones({4}, at::kCUDA);
  const auto stream = at::cuda::getStreamFromPool();
  at::cuda::CUDAEvent ready(cudaEventDisableTiming);
  ready.record(at::cuda::getCurrentCUDAStream());
  ready.block(stream);
  const at::cuda::CUDAStreamGuard guard(stream);
  tensor.add_(1);
  at::cuda::CUDAGraph graph;
  const at::cuda::MempoolId_t pool = at::cuda::graph_pool_handle();
  graph.capture_begin(pool, cudaStreamCaptureModeGlobal);
  tensor.add_(1);
  graph.capture_end();
  graph.replay();
  graph.replay();
  EXPECT(tensor.sum().item<float>() == 16);
}

void torch_allocator() {
  namespace allocator = c10::cuda::CUDACachingAllocator;
  static_assert(std::is_base_of_v<c10::Allocator, allocator::CUDAAllocator>);
  const c10::DataPtr data = allocator::get()->allocate(1024);
  EXPECT(data.device().is_cuda());
  allocator::recordStream(data, at::cuda::getStreamFromPool());
  allocator::raw_delete(allocator::raw_alloc(1024));
  allocator::resetPeakStats(0);
  EXPECT(allocator::getDeviceStats(0).allocated_bytes[0].current == 1024);
  at::cuda::CUDACachingAllocator::emptyCache();
}

void collectives([[maybe_unused]] int* value) {
#if FATWOOD_HAS_NCCL
  ncclComm_t world;
  const cudaStream_t stream = at::cuda::getCurrentCUDAStream();
  EXPECT(ncclCommInitAll(&world, 1, nullptr) == ncclSuccess);
  EXPECT(ncclAllReduce(value, value + 1, 1, ncclInt, ncclSum, world, stream) == ncclSuccess);
  EXPECT(read(value + 1) == read(value) && ncclCommDestroy(world) == ncclSuccess);
  std::puts("collectives work");
#endif
}

}  // namespace

int main() {
  EXPECT(dlopen(FATWOOD_TORCH_GPU_LIBRARY, RTLD_LAZY | RTLD_NOLOAD));
  int* value;
  errors();
  devices();
  OK(cudaMalloc(&value, 16));
  allocations();
  pools();
  copies(value);
  sharing(value);
  streams_and_events();
  kernels(value);
  graphs(value);
  torch_streams_and_guards();
  torch_events_and_graphs();
  torch_allocator();
  collectives(value);
  OK(cudaDeviceReset());
  std::printf("every name works on %s\n", FATWOOD_ROCM ? "ROCm" : "CUDA");
}
