# Each dependency is found if it is installed, and fetched at a pinned release otherwise.
include(FetchContent)

# The arguments after the tag are those of find_package.
macro(tilewright_depend name repository tag)
  find_package(${name} ${ARGN} CONFIG QUIET)
  if(NOT ${name}_FOUND)
    message(STATUS "${name} isn't installed, or is too old: fetching ${tag}")
    FetchContent_Declare(${name} URL https://github.com/${repository}/archive/refs/tags/${tag}.tar.gz
                         SYSTEM)
    FetchContent_MakeAvailable(${name})
    # Builds only the targets that we link, and installs none of them.
    FetchContent_GetProperties(${name} SOURCE_DIR fetched)
    set_property(DIRECTORY ${fetched} PROPERTY EXCLUDE_FROM_ALL ON)
  endif()
endmacro()

find_package(Threads REQUIRED)

foreach(part CONTRIB EXAMPLES INSTALL TESTS)
  option(HWY_ENABLE_${part} "" OFF)
endforeach()
tilewright_depend(hwy google/highway 1.4.0 1.2)
if(NOT TARGET hwy::hwy)
  add_library(hwy::hwy ALIAS hwy)
endif()

tilewright_depend(fmt fmtlib/fmt 12.1.0 9)

# An installed one may be a shared library in a place where the loader doesn't look.
foreach(name hwy fmt)
  if(${name}_FOUND)
    list(APPEND CMAKE_INSTALL_RPATH $<TARGET_FILE_DIR:${name}::${name}>)
  endif()
endforeach()

tilewright_depend(nlohmann_json nlohmann/json v3.12.0 3.11)

# Boost.Math is only headers, which Boost's packages don't all describe to CMake.
find_path(BOOST_MATH_INCLUDE_DIR boost/math/tools/is_standalone.hpp)
if(NOT BOOST_MATH_INCLUDE_DIR)
  FetchContent_Declare(boost_math SOURCE_SUBDIR include
                       URL https://github.com/boostorg/math/archive/refs/tags/boost-1.89.0.tar.gz)
  FetchContent_MakeAvailable(boost_math)
  set(BOOST_MATH_INCLUDE_DIR ${boost_math_SOURCE_DIR}/include)
endif()

if(TILEWRIGHT_CUDA)
  find_package(CUDAToolkit 12.5 REQUIRED)
endif()

if(TILEWRIGHT_PYTHON)
  find_package(Python 3.12 REQUIRED COMPONENTS Interpreter Development.Module Development.SABIModule)
  find_package(nanobind CONFIG REQUIRED)
  option(BUILD_MOCK "" OFF)
  tilewright_depend(dlpack dmlc/dlpack v1.3)
endif()

if(TILEWRIGHT_TESTS)
  tilewright_depend(GTest google/googletest v1.17.0)
endif()
