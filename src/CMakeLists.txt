# Every source file in a layer's folder is built, so a new one needs no line here.
file(GLOB_RECURSE host_sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}
  cpu/*.cpp core/*.cpp plan/*.cpp ascend/*.cpp ops/*.cpp model/*.cpp)
file(GLOB_RECURSE cuda_sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} cuda/*.cpp cuda/*.cu)
list(REMOVE_ITEM cuda_sources cuda/runtime/absent.cpp)
set(sm90_sources ${cuda_sources})
list(FILTER sm90_sources INCLUDE REGEX /sm90/)
list(FILTER cuda_sources EXCLUDE REGEX /sm90/)

# What all of the library's code, and the code that links its objects, is compiled with. Strict
# results need every operation rounded as it is written: no contraction into FMA.
add_library(tilewright_options INTERFACE)
target_include_directories(tilewright_options INTERFACE ${PROJECT_SOURCE_DIR}/include .)
target_link_libraries(tilewright_options INTERFACE hwy::hwy fmt::fmt Threads::Threads ${CMAKE_DL_LIBS})
set(host_options -ffp-contract=off -fno-semantic-interposition -Wall -Wextra)
list(JOIN host_options "," forwarded_options)
target_compile_options(tilewright_options INTERFACE
  "$<$<COMPILE_LANGUAGE:CXX>:${host_options}>"
  "$<$<COMPILE_LANGUAGE:CUDA>:--fmad=false;--expt-relaxed-constexpr;-Xcompiler=${forwarded_options}>")

# The library's objects. The tests link them directly.
add_library(tilewright_objects OBJECT ${host_sources})
target_include_directories(tilewright_objects SYSTEM PRIVATE ${BOOST_MATH_INCLUDE_DIR})
target_link_libraries(tilewright_objects PUBLIC tilewright_options PRIVATE nlohmann_json::nlohmann_json)

# Leaves AVX-512, AVX2 and SSE2, or NEON. The other x86 sets, and NEON with AES, add nothing that the
# kernels use. SVE and RVV vectors can't be members of a struct.
set(unused "HWY_SSSE3|HWY_SSE4|HWY_AVX3_ZEN4|HWY_AVX3_SPR|HWY_AVX10_2|HWY_NEON|HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128|HWY_RVV")
set_source_files_properties(${host_sources} PROPERTIES
  COMPILE_DEFINITIONS "HWY_DISABLED_TARGETS=(${unused}|HWY_AVX3_DL|HWY_NEON_BF16)")
# Products and attention also have the sets with 8-bit dot products, which instruction_sets.cpp must list.
set_source_files_properties(cpu/matmul/kernels.cpp cpu/matmul/weight_kernels.cpp cpu/attention/kernels.cpp cpu/runtime/instruction_sets.cpp PROPERTIES
  COMPILE_DEFINITIONS "HWY_DISABLED_TARGETS=(${unused})")
# Loops that leave vectorizing to the compiler. Neither errno nor a trap has a bearing on a result.
set_source_files_properties(cpu/elementwise/function_kernels.cpp cpu/elementwise/library_kernels.cpp cpu/elementwise/integer_kernels.cpp PROPERTIES
  COMPILE_OPTIONS "-fopenmp-simd;-fno-math-errno;-fno-trapping-math")

if(TILEWRIGHT_CUDA)
  target_link_libraries(tilewright_options INTERFACE CUDA::cudart_static)
  target_sources(tilewright_objects PRIVATE ${cuda_sources})

  # Only Hopper can run what is in an sm90 folder, so it is compiled for nothing else.
  add_library(tilewright_sm90 OBJECT ${sm90_sources})
  set_target_properties(tilewright_sm90 PROPERTIES CUDA_ARCHITECTURES 90a-real)
  target_link_libraries(tilewright_sm90 PRIVATE tilewright_options)
  target_include_directories(tilewright_sm90 SYSTEM PRIVATE ${CUTLASS_INCLUDE_DIR})
  target_compile_definitions(tilewright_sm90 PRIVATE CUTE_SM90_EXTENDED_MMA_SHAPES_ENABLED)
  target_sources(tilewright_objects INTERFACE $<TARGET_OBJECTS:tilewright_sm90>)
else()
  target_sources(tilewright_objects PRIVATE cuda/runtime/absent.cpp)
endif()

add_library(tilewright SHARED)
add_library(tilewright::tilewright ALIAS tilewright)
target_link_libraries(tilewright PRIVATE tilewright_objects)
target_compile_features(tilewright PUBLIC cxx_std_20)
# Keeps our copy of the CUDA runtime apart from the program's own, and from PyTorch's.
target_link_options(tilewright PRIVATE LINKER:--exclude-libs,ALL LINKER:-Bsymbolic-functions)
set_target_properties(tilewright PROPERTIES SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
if(TILEWRIGHT_PYTHON)
  # It all goes inside the package. A wheel would hold a whole copy for each symbolic link.
  set(CMAKE_INSTALL_LIBDIR tilewright/lib)
  set(CMAKE_INSTALL_INCLUDEDIR tilewright/include)
  set(links NAMELINK_SKIP)
else()
  set_target_properties(tilewright PROPERTIES VERSION ${PROJECT_VERSION})
endif()
target_include_directories(tilewright PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)

include(CMakePackageConfigHelpers)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/tilewright)
write_basic_package_version_file(tilewright-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(TARGETS tilewright EXPORT tilewright LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR} COMPONENT library ${links})
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/ DESTINATION ${CMAKE_INSTALL_INCLUDEDIR} COMPONENT library)
install(EXPORT tilewright NAMESPACE tilewright:: FILE tilewright-config.cmake
        DESTINATION ${package_dir} COMPONENT library)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/tilewright-config-version.cmake
        DESTINATION ${package_dir} COMPONENT library)
