# Cross-compiles with the environments that `make test-arm` creates beside the build folder.
cmake_path(SET arm NORMALIZE ${CMAKE_CURRENT_LIST_DIR}/../../build/arm)

set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_C_COMPILER ${arm}/tools/bin/aarch64-conda-linux-gnu-gcc)
set(CMAKE_CXX_COMPILER ${arm}/tools/bin/aarch64-conda-linux-gnu-g++)
set(CMAKE_CROSSCOMPILING_EMULATOR
  ${arm}/tools/bin/qemu-execve-aarch64 -L ${arm}/tools/aarch64-conda-linux-gnu/sysroot)

set(CMAKE_FIND_ROOT_PATH ${arm}/libraries)
set(CMAKE_FIND_ROOT_PATH_MODE_PACKAGE ONLY)
set(CMAKE_PREFIX_PATH ${arm}/libraries)
