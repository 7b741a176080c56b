# A user's project: cmake -S . -B build -DCMAKE_PREFIX_PATH=LIBTORCH && cmake --build build
cmake_minimum_required(VERSION 3.18)
project(train C CXX)
find_package(Torch REQUIRED)
add_executable(train train.cpp)
target_link_libraries(train ${TORCH_LIBRARIES})
