# The library's objects. The Python module and the tests link them directly.
add_library(tilewright_objects OBJECT
  core/axes.cpp
  core/dtype.cpp
  core/overlap.cpp
  core/tensor.cpp
  plan/copy_box.cpp
  plan/copy_fit_cpu.cpp
  plan/copy_fit_gpu.cpp
  plan/copy_tiling.cpp
  plan/elementwise_tiling.cpp
  plan/gather_layout.cpp
  plan/gather_shape.cpp
  plan/matmul_fit_cpu.cpp
  plan/matmul_fit_gpu.cpp
  plan/matmul_tiling.cpp
  plan/plan.cpp
  plan/quant.cpp
  plan/reduce_fit_cpu.cpp
  plan/reduce_fit_gpu.cpp
  plan/reduce_tiling.cpp
  plan/row_fit_cpu.cpp
  plan/row_fit_gpu.cpp
  plan/row_tiling.cpp
  cpu/affine_kernels.cpp
  cpu/copy.cpp
  cpu/copy_kernels.cpp
  cpu/elementwise.cpp
  cpu/fold_kernels.cpp
  cpu/function_kernels.cpp
  cpu/harness.cpp
  cpu/library_kernels.cpp
  cpu/matmul.cpp
  cpu/matmul_epilogue.cpp
  cpu/matmul_kernels.cpp
  cpu/multiplier.cpp
  cpu/normalize.cpp
  cpu/openmp.cpp
  cpu/ordering_kernels.cpp
  cpu/platform.cpp
  cpu/quant.cpp
  cpu/quant_kernels.cpp
  cpu/reduce.cpp
  cpu/special_functions.cpp
  cpu/staging.cpp
  cpu/strips.cpp
  cpu/thread_limits.cpp
  cpu/thread_pool.cpp
  cpu/word_kernels.cpp
  plan/ascend/chip.cpp
  plan/ascend/copies.cpp
  plan/ascend/copies_fit.cpp
  plan/ascend/cube.cpp
  plan/ascend/cube_fit.cpp
  plan/ascend/fibers.cpp
  plan/ascend/fibers_fit.cpp
  plan/ascend/fields.cpp
  plan/ascend/rows.cpp
  plan/ascend/split.cpp
  ascend/buffer.cpp
  ascend/check.cpp
  ascend/copy_kernel.cpp
  ascend/core.cpp
  ascend/cube_epilogue.cpp
  ascend/cube_kernel.cpp
  ascend/cube_rules.cpp
  ascend/exchange.cpp
  ascend/fiber_kernel.cpp
  ascend/global_memory.cpp
  ascend/machine.cpp
  ascend/normalizer.cpp
  ascend/row_kernel.cpp
  ascend/vector_rules.cpp
  ops/arguments.cpp
  ops/compare.cpp
  ops/dispatch.cpp
  ops/elementwise.cpp
  ops/layout.cpp
  ops/layout_call.cpp
  ops/matmul.cpp
  ops/mlp.cpp
  ops/norm.cpp
  ops/numbers.cpp
  ops/platform.cpp
  ops/product.cpp
  ops/quant.cpp
  ops/quant_call.cpp
  ops/reduce.cpp
  ops/reduce_call.cpp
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
set_source_files_properties(cpu/matmul_kernels.cpp cpu/harness.cpp PROPERTIES
  COMPILE_DEFINITIONS "HWY_DISABLED_TARGETS=(${unused})")
# Loops that leave vectorizing to the compiler. Neither errno nor a trap has a bearing on a result.
set_source_files_properties(cpu/function_kernels.cpp cpu/library_kernels.cpp cpu/word_kernels.cpp PROPERTIES
  COMPILE_OPTIONS "-fopenmp-simd;-fno-math-errno;-fno-trapping-math")

if(TILEWRIGHT_CUDA)
  target_sources(tilewright_objects PRIVATE
    cuda/clear.cu
    cuda/copy_kernels.cu
    cuda/elementwise.cpp
    cuda/function_kernels.cu
    cuda/gather_kernel.cu
    cuda/harness.cu
    cuda/hopper_small_m.cu
    cuda/hopper_wide.cu
    cuda/matmul.cpp
    cuda/matmul_join.cu
    cuda/matmul_maps.cpp
    cuda/matmul_portable.cu
    cuda/merge_kernels.cu
    cuda/norm_kernels.cu
    cuda/platform.cu
    cuda/quant.cpp
    cuda/quant_halves.cu
    cuda/quant_interleaved.cu
    cuda/quant_ungated.cu
    cuda/reduce.cpp
    cuda/reduce_kernels.cu
    cuda/runtime.cpp
    cuda/softmax_kernels.cu
    cuda/word_kernels.cu)
  target_link_libraries(tilewright_objects PUBLIC CUDA::cudart_static)
else()
  target_sources(tilewright_objects PRIVATE cuda/absent.cpp)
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
