nanobind_add_module(_core STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS
  ascend.cpp
  elementwise.cpp
  harness.cpp
  invocation.cpp
  layout.cpp
  matmul.cpp
  module.cpp
  norm.cpp
  quant.cpp
  reduce.cpp
  shutdown.cpp
  tensors.cpp)
target_link_libraries(_core PRIVATE tilewright_objects)
target_include_directories(_core SYSTEM PRIVATE ${DLPACK_INCLUDE_DIR})
target_compile_definitions(_core PRIVATE TILEWRIGHT_VERSION="${PROJECT_VERSION}")
# Keeps our copy of the CUDA runtime apart from PyTorch's.
target_link_options(_core PRIVATE LINKER:--exclude-libs,ALL LINKER:-Bsymbolic)
install(TARGETS _core LIBRARY DESTINATION tilewright COMPONENT python)
