# find_package(fatwood) gives two targets:
#   fatwood::gpu_compat  <fatwood/gpu_compat.h>, with libtorch if find_package(Torch) finds it
#   fatwood::nccl        NCCL or RCCL, if there is one
if(TARGET fatwood::gpu_compat)
  return()
endif()
if(NOT TARGET torch)
  find_package(Torch QUIET)
endif()

add_library(fatwood::gpu_compat INTERFACE IMPORTED)
target_include_directories(fatwood::gpu_compat INTERFACE "${CMAKE_CURRENT_LIST_DIR}")
target_compile_features(fatwood::gpu_compat INTERFACE cxx_std_17)
if(TARGET torch)
  target_link_libraries(fatwood::gpu_compat INTERFACE ${TORCH_LIBRARIES})
endif()

if(EXISTS "${TORCH_INSTALL_PREFIX}/include/c10/hip/HIPStream.h")
  set(FATWOOD_ROCM ON)
  target_compile_definitions(fatwood::gpu_compat INTERFACE __HIP_PLATFORM_AMD__=1 USE_ROCM=1)
  # Sources may keep their CUDA includes: each leads to our header.
  set(_fatwood_names "${CMAKE_BINARY_DIR}/fatwood-cuda-names")
  foreach(_fatwood_name
      cuda_runtime cuda_runtime_api nccl
      ATen/cuda/CUDAContext ATen/cuda/CUDAContextLight ATen/cuda/CUDAEvent ATen/cuda/CUDAGraph
      ATen/cuda/Exceptions c10/cuda/CUDACachingAllocator c10/cuda/CUDAException
      c10/cuda/CUDAFunctions c10/cuda/CUDAGraphsC10Utils c10/cuda/CUDAGuard c10/cuda/CUDAStream)
    if(NOT EXISTS "${_fatwood_names}/${_fatwood_name}.h")
      file(WRITE "${_fatwood_names}/${_fatwood_name}.h" "#include <fatwood/gpu_compat.h>\n")
    endif()
  endforeach()
  # As -I, which comes before the -isystem that libtorch's own c10/cuda is found by.
  target_compile_options(fatwood::gpu_compat INTERFACE "-I${_fatwood_names}")
  set(_fatwood_nccl_header rccl/rccl.h)
  set(_fatwood_nccl_library rccl)
  set(_fatwood_nccl_hints "${TORCH_INSTALL_PREFIX}" ${ROCM_PATH} $ENV{ROCM_PATH} /opt/rocm)
else()
  set(FATWOOD_ROCM OFF)
  set(_fatwood_nccl_header nccl.h)
  set(_fatwood_nccl_library libnccl.so.2)
  set(_fatwood_nccl_hints "${TORCH_INSTALL_PREFIX}/../nvidia/nccl" $ENV{NCCL_ROOT})
endif()

find_path(FATWOOD_NCCL_INCLUDE_DIR ${_fatwood_nccl_header}
  HINTS ${_fatwood_nccl_hints} PATH_SUFFIXES include)
find_library(FATWOOD_NCCL_LIBRARY ${_fatwood_nccl_library}
  HINTS ${_fatwood_nccl_hints} PATH_SUFFIXES lib)
if(FATWOOD_NCCL_INCLUDE_DIR AND FATWOOD_NCCL_LIBRARY)
  add_library(fatwood::nccl UNKNOWN IMPORTED)
  set_target_properties(fatwood::nccl PROPERTIES
    IMPORTED_LOCATION "${FATWOOD_NCCL_LIBRARY}"
    INTERFACE_INCLUDE_DIRECTORIES "${FATWOOD_NCCL_INCLUDE_DIR}")
endif()
