# Each dependency is found if it is installed, and fetched at a pinned release otherwise.
include(${CMAKE_CURRENT_LIST_DIR}/fetch.cmake)

find_package(Threads REQUIRED)

foreach(part CONTRIB EXAMPLES INSTALL TESTS)
  option(HWY_ENABLE_${part} "" OFF)
endforeach()
tilewright_depend(hwy
  https://github.com/google/highway/archive/refs/tags/1.4.0.tar.gz
  e72241ac9524bb653ae52ced768b508045d4438726a303f10181a38f764a453c
  "Highway 1.2 or later (libhwy on conda-forge, or libhwy-dev from Debian 13 on)"
  1.2)
if(NOT TARGET hwy::hwy)
  add_library(hwy::hwy ALIAS hwy)
endif()

tilewright_depend(fmt
  https://github.com/fmtlib/fmt/archive/12.1.0.tar.gz
  ea7de4299689e12b6dddd392f9896f08fb0777ac7168897a244a6d6085043fea
  "fmt 9 or later (fmt on conda-forge, or Debian's libfmt-dev)"
  9)

# An installed one may be a shared library in a place where the loader doesn't look.
foreach(name hwy fmt)
  if(${name}_FOUND)
    list(APPEND CMAKE_INSTALL_RPATH $<TARGET_FILE_DIR:${name}::${name}>)
  endif()
endforeach()

tilewright_depend(nlohmann_json
  https://github.com/nlohmann/json/archive/v3.12.0.tar.gz
  4b92eb0c06d10683f7447ce9406cb97cd4b453be18d7279320f7b2f025c10187
  "nlohmann_json 3.11 or later (nlohmann_json on conda-forge, or Debian's nlohmann-json3-dev)"
  3.11)

# Boost's packages don't all describe Boost.Math to CMake.
tilewright_depend_on_headers(boost_math
  https://github.com/boostorg/math/archive/refs/tags/boost-1.89.0.tar.gz
  1981aae64deba30df31965671d2aaaecf701bfc96a4bd5b44dd3bd88e1c247a4
  "Boost 1.81 or later (libboost-headers on conda-forge, or Debian 12's libboost1.81-dev)"
  boost/math/tools/is_standalone.hpp BOOST_MATH)

if(TILEWRIGHT_CUDA)
  find_package(CUDAToolkit REQUIRED)
  # CuTe's atoms, for Hopper's kernels.
  tilewright_depend_on_headers(cutlass
    https://github.com/NVIDIA/cutlass/archive/refs/tags/v4.3.5.tar.gz
    73d8c3914a6049ff5c43b7dfb9d70f26e44dc9e10e36049db5a999b9faf6dbf0
    "CUTLASS 4 or later (cutlass on conda-forge)"
    cutlass/version.h "CUTLASS_MAJOR [4-9]")
endif()

if(TILEWRIGHT_PYTHON)
  find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module OPTIONAL_COMPONENTS Development.SABIModule)
  # A CMAKE_PREFIX_PATH from the user replaces the one in which pip's build names nanobind.
  execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
    OUTPUT_VARIABLE nanobind_hint OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  find_package(nanobind CONFIG REQUIRED HINTS ${nanobind_hint})
  # DLPack tells CMake the same version in every release.
  tilewright_depend_on_headers(dlpack
    https://github.com/dmlc/dlpack/archive/v1.3.tar.gz
    f3d567f885f6c142183afc91a58873b31d0e0b36faa2e45c232b98c74596404f
    "DLPack 1.3 or later (dlpack on conda-forge)"
    dlpack/dlpack.h DLPackExchangeAPI)
endif()

if(TILEWRIGHT_TESTS)
  tilewright_depend(GTest
    https://github.com/google/googletest/archive/refs/tags/v1.18.0.tar.gz
    6e3191c1455468b3fc35a417fb565c1c5071aee1b7e7f85e30cf48a98d37d8b5
    "GoogleTest (gtest on conda-forge, or Debian's libgtest-dev)")
endif()
