# The library's objects. The Python module and the tests link them directly.
add_library(tilewright_objects OBJECT
  core/axes.cpp
  core/dtype.cpp
  core/overlap.cpp
  core/tensor.cpp
  plan/layout/box.cpp
  plan/layout/cpu_heuristics.cpp
  plan/layout/gpu_heuristics.cpp
  plan/layout/tiling.cpp
  plan/elementwise/tiling.cpp
  plan/layout/gather_layout.cpp
  plan/layout/gather_shape.cpp
  plan/matmul/cpu_heuristics.cpp
  plan/matmul/gpu_heuristics.cpp
  plan/matmul/tiling.cpp
  plan/plan.cpp
  plan/quant/work.cpp
  plan/reduce/cpu_heuristics.cpp
  plan/reduce/gpu_heuristics.cpp
  plan/reduce/tiling.cpp
  plan/quant/cpu_heuristics.cpp
  plan/quant/gpu_heuristics.cpp
  plan/quant/tiling.cpp
  cpu/reduce/affine_kernels.cpp
  cpu/layout/run.cpp
  cpu/layout/kernels.cpp
  cpu/elementwise/run.cpp
  cpu/reduce/fold_kernels.cpp
  cpu/elementwise/function_kernels.cpp
  cpu/runtime/harness.cpp
  cpu/elementwise/library_kernels.cpp
  cpu/matmul/run.cpp
  cpu/matmul/epilogue.cpp
  cpu/matmul/kernels.cpp
  cpu/matmul/mainloop.cpp
  cpu/reduce/normalize.cpp
  cpu/runtime/openmp.cpp
  cpu/reduce/ordering_kernels.cpp
  cpu/runtime/platform.cpp
  cpu/quant/run.cpp
  cpu/quant/kernels.cpp
  cpu/reduce/run.cpp
  cpu/elementwise/special_functions.cpp
  cpu/runtime/staging.cpp
  cpu/reduce/tile_view.cpp
  cpu/runtime/thread_limits.cpp
  cpu/runtime/thread_pool.cpp
  cpu/elementwise/integer_kernels.cpp
  plan/ascend/chip.cpp
  plan/ascend/copies.cpp
  plan/ascend/copies_heuristics.cpp
  plan/ascend/cube.cpp
  plan/ascend/cube_heuristics.cpp
  plan/ascend/fibers.cpp
  plan/ascend/fibers_heuristics.cpp
  plan/ascend/fields.cpp
  plan/ascend/rows.cpp
  plan/ascend/split.cpp
  ascend/replay/buffer.cpp
  ascend/check/check.cpp
  ascend/replay/copy_kernel.cpp
  ascend/replay/core.cpp
  ascend/replay/cube_epilogue.cpp
  ascend/replay/cube_kernel.cpp
  ascend/check/cube_rules.cpp
  ascend/exchange.cpp
  ascend/replay/fiber_kernel.cpp
  ascend/replay/global_memory.cpp
  ascend/replay/machine.cpp
  ascend/replay/normalizer.cpp
  ascend/replay/row_kernel.cpp
  ascend/check/vector_rules.cpp
  ops/arguments.cpp
  ops/compare.cpp
  ops/dispatch.cpp
  ops/elementwise/elementwise.cpp
  ops/layout/layout.cpp
  ops/layout/call.cpp
  ops/matmul/matmul.cpp
  ops/fused/mlp.cpp
  ops/reduce/norm.cpp
  ops/elementwise/numbers.cpp
  ops/platform.cpp
  ops/matmul/product.cpp
  ops/quant/quant.cpp
  ops/quant/call.cpp
  ops/reduce/reduce.cpp
  ops/reduce/call.cpp
  ops/transposed_inputs.cpp)
target_include_directories(tilewright_objects PUBLIC ${PROJECT_SOURCE_DIR}/include .)
target_include_directories(tilewright_objects SYSTEM PRIVATE ${BOOST_MATH_INCLUDE_DIR})
target_link_libraries(tilewright_objects
  PUBLIC hwy::hwy fmt::fmt Threads::Threads ${CMAKE_DL_LIBS}
  PRIVATE nlohmann_json::nlohmann_json)

# Strict results need every operation rounded as it is written: no contraction into FMA.
set(host_options -ffp-contract=off -fno-semantic-interposition -Wall -Wextra)
list(JOIN host_options "," forwarded_options)
target_compile_options(tilewright_objects PUBLIC
  "$<$<COMPILE_LANGUAGE:CXX>:${host_options}>"
  "$<$<COMPILE_LANGUAGE:CUDA>:--fmad=false;--expt-relaxed-constexpr;-Xcompiler=${forwarded_options}>")

# Leaves AVX-512, AVX2 and SSE2, or NEON. The other x86 sets, and NEON with AES, add nothing that the
# kernels use. SVE and RVV vectors can't be members of a struct.
set(unused "HWY_SSSE3|HWY_SSE4|HWY_AVX3_ZEN4|HWY_AVX3_SPR|HWY_AVX10_2|HWY_NEON|HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128|HWY_RVV")
get_target_property(host_sources tilewright_objects SOURCES)
set_source_files_properties(${host_sources} PROPERTIES
  COMPILE_DEFINITIONS "HWY_DISABLED_TARGETS=(${unused}|HWY_AVX3_DL|HWY_NEON_BF16)")
# Products also have the sets with 8-bit dot products, which the harness lists for the tests.
set_source_files_properties(cpu/matmul/kernels.cpp cpu/runtime/harness.cpp PROPERTIES
  COMPILE_DEFINITIONS "HWY_DISABLED_TARGETS=(${unused})")
# Loops that leave vectorizing to the compiler. Neither errno nor a trap has a bearing on a result.
set_source_files_properties(cpu/elementwise/function_kernels.cpp cpu/elementwise/library_kernels.cpp cpu/elementwise/integer_kernels.cpp PROPERTIES
  COMPILE_OPTIONS "-fopenmp-simd;-fno-math-errno;-fno-trapping-math")

if(TILEWRIGHT_CUDA)
  target_sources(tilewright_objects PRIVATE
    cuda/runtime/clear.cu
    cuda/layout/copy_kernels.cu
    cuda/elementwise/run.cpp
    cuda/elementwise/function_kernels.cu
    cuda/layout/gather_kernel.cu
    cuda/runtime/harness.cu
    cuda/matmul/sm90/small_m_kernels.cu
    cuda/matmul/sm90/wide_kernels.cu
    cuda/matmul/run.cpp
    cuda/matmul/split_k_kernel.cu
    cuda/matmul/sm90/tensor_maps.cpp
    cuda/matmul/portable_kernels.cu
    cuda/reduce/merge_kernels.cu
    cuda/reduce/norm_kernels.cu
    cuda/runtime/platform.cu
    cuda/quant/run.cpp
    cuda/quant/halves_kernels.cu
    cuda/quant/interleaved_kernels.cu
    cuda/quant/ungated_kernels.cu
    cuda/reduce/run.cpp
    cuda/reduce/reduce_kernels.cu
    cuda/runtime/context.cpp
    cuda/reduce/softmax_kernels.cu
    cuda/elementwise/integer_kernels.cu)
  target_link_libraries(tilewright_objects PUBLIC CUDA::cudart_static)
else()
  target_sources(tilewright_objects PRIVATE cuda/runtime/absent.cpp)
endif()

add_library(tilewright SHARED)
add_library(tilewright::tilewright ALIAS tilewright)
target_link_libraries(tilewright PRIVATE tilewright_objects)
target_compile_features(tilewright PUBLIC cxx_std_20)
target_include_directories(tilewright PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
# Keeps our copy of the CUDA runtime apart from the program's own.
target_link_options(tilewright PRIVATE LINKER:--exclude-libs,ALL)
set_target_properties(tilewright PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})

include(CMakePackageConfigHelpers)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/tilewright)
write_basic_package_version_file(tilewright-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(TARGETS tilewright EXPORT tilewright LIBRARY COMPONENT library)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/ TYPE INCLUDE COMPONENT library)
install(EXPORT tilewright NAMESPACE tilewright:: FILE tilewright-config.cmake
        DESTINATION ${package_dir} COMPONENT library)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/tilewright-config-version.cmake
        DESTINATION ${package_dir} COMPONENT library)
