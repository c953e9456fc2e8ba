# The operators' functions are generated from their declarations.
file(GLOB declarations CONFIGURE_DEPENDS ../tilewright/_ops/*.py ../tilewright/_arrays.py ../codegen/*.py)
add_custom_command(OUTPUT operators.cpp DEPENDS ${declarations}
  COMMAND Python::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/../codegen/binding.py operators.cpp)

nanobind_add_module(_core STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS
  ascend.cpp
  attention.cpp
  harness.cpp
  execution.cpp
  outputs.cpp
  invocation.cpp
  model.cpp
  module.cpp
  recent_call.cpp
  shutdown.cpp
  tensors.cpp
  weights.cpp
  ${CMAKE_CURRENT_BINARY_DIR}/operators.cpp)
target_include_directories(_core PRIVATE . ${PROJECT_SOURCE_DIR}/src)
target_compile_options(_core PRIVATE $<TARGET_PROPERTY:tilewright_options,INTERFACE_COMPILE_OPTIONS>)
# The package carries the shared library, so that C++ programs can use the same one.
target_link_libraries(_core PRIVATE tilewright fmt::fmt)
set_property(TARGET _core APPEND PROPERTY INSTALL_RPATH $ORIGIN/lib)
target_include_directories(_core SYSTEM PRIVATE ${DLPACK_INCLUDE_DIR})
target_compile_definitions(_core PRIVATE TILEWRIGHT_VERSION="${PROJECT_VERSION}")
target_link_options(_core PRIVATE LINKER:--exclude-libs,ALL LINKER:-Bsymbolic)
install(TARGETS _core LIBRARY DESTINATION tilewright COMPONENT python)
