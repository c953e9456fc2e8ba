add_executable(tilewright_tests
  ascend/ascend_test.cpp
  layout/plan_test.cpp
  core_test.cpp
  layout/gather_on_host_test.cpp
  matmul/plan_test.cpp
  numeric_test.cpp
  quant/plan_test.cpp
  reduce/plan_test.cpp
  strategy_test.cpp
  runtime/bound_call_test.cpp
  runtime/limits_test.cpp
  runtime/thread_pool_test.cpp
  tokens/experts_test.cpp)
# It includes kernels, whose pragmas are nvcc's, and whose packets are only read where they were loaded.
set_source_files_properties(layout/gather_on_host_test.cpp PROPERTIES
  COMPILE_OPTIONS "-Wno-unknown-pragmas;-Wno-uninitialized")
if(TILEWRIGHT_CUDA)
  target_sources(tilewright_tests PRIVATE numeric_gpu_test.cu)
endif()
target_include_directories(tilewright_tests PRIVATE .)
target_link_libraries(tilewright_tests PRIVATE tilewright_objects GTest::gtest_main)
# A packaged GoogleTest may need a newer C++ runtime than the compiler's, which it brings along.
target_link_options(tilewright_tests PRIVATE LINKER:--allow-shlib-undefined)

include(GoogleTest)
gtest_discover_tests(tilewright_tests DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 120)

# Where the CPU has AVX-512 but no AMX, this makes `amx` one of the instruction sets that are compared.
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64 AND NOT CMAKE_BUILD_TYPE STREQUAL Sanitize)
  add_library(amx_emulator MODULE runtime/amx_emulator.cpp)
  set_target_properties(amx_emulator PROPERTIES CXX_VISIBILITY_PRESET default)
  target_link_libraries(amx_emulator PRIVATE ${CMAKE_DL_LIBS})
  foreach(family Products PackedWeights Attention)
    add_test(NAME EmulatedAmx.${family} COMMAND tilewright_tests --gtest_filter=SameBits.Of${family}OnEveryCpu)
    set_tests_properties(EmulatedAmx.${family} PROPERTIES ENVIRONMENT LD_PRELOAD=$<TARGET_FILE:amx_emulator>)
  endforeach()
endif()

# It defines the CUDA runtime's functions itself, so it can't share a program with them.
if(TILEWRIGHT_CUDA)
  add_executable(device_scope_test runtime/device_scope_test.cpp ${PROJECT_SOURCE_DIR}/src/cuda/runtime/context.cpp)
  target_include_directories(device_scope_test PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(device_scope_test PRIVATE CUDA::toolkit fmt::fmt GTest::gtest_main)
  target_link_options(device_scope_test PRIVATE LINKER:--allow-shlib-undefined)
  gtest_discover_tests(device_scope_test DISCOVERY_MODE PRE_TEST)
endif()

# Installs the library, then builds and runs the example against that copy.
set(prefix ${CMAKE_CURRENT_BINARY_DIR}/installed)
add_test(NAME Package.Installs
  COMMAND ${CMAKE_COMMAND} --install ${PROJECT_BINARY_DIR} --component library --prefix ${prefix})
add_test(NAME Package.ExampleBuildsAndRuns
  COMMAND ${CMAKE_CTEST_COMMAND}
    --build-and-test ${PROJECT_SOURCE_DIR}/examples/cpp ${CMAKE_CURRENT_BINARY_DIR}/example
    --build-generator ${CMAKE_GENERATOR}
    --build-options -DCMAKE_PREFIX_PATH=${prefix} -DCMAKE_EXPORT_COMPILE_COMMANDS=ON
    --test-command fused_quant)
add_test(NAME Package.BoundExampleRuns COMMAND ${CMAKE_CURRENT_BINARY_DIR}/example/bound_mlp)
add_test(NAME Package.ModelExampleRuns COMMAND ${CMAKE_CURRENT_BINARY_DIR}/example/generate)
set_tests_properties(Package.ModelExampleRuns PROPERTIES
  FIXTURES_REQUIRED examples PASS_REGULAR_EXPRESSION "scoring gives the same bits")
set_tests_properties(Package.Installs PROPERTIES FIXTURES_SETUP installed)
set_tests_properties(Package.ExampleBuildsAndRuns PROPERTIES
  FIXTURES_REQUIRED installed FIXTURES_SETUP examples PASS_REGULAR_EXPRESSION "codes 26 127 -3 0")
set_tests_properties(Package.BoundExampleRuns PROPERTIES
  FIXTURES_REQUIRED examples PASS_REGULAR_EXPRESSION "silu.1. is 0.73105")
