cmake_minimum_required(VERSION 3.25)
project(examples LANGUAGES CXX)

find_package(tilewright REQUIRED)
foreach(name bound_mlp fused_quant generate)
  add_executable(${name} ${name}.cpp)
  target_link_libraries(${name} PRIVATE tilewright::tilewright)
endforeach()
