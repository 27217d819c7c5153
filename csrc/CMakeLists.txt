cmake_minimum_required(VERSION 3.18...4.0)
project(goodfast_runner LANGUAGES CXX)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)

# Only the driver's header is needed, and a Python package holds it: no toolkit, no nvcc.
execute_process(
  COMMAND "${Python_EXECUTABLE}" "${CMAKE_CURRENT_SOURCE_DIR}/cuda_header.py"
  OUTPUT_VARIABLE CUDA_HEADER_DIR OUTPUT_STRIP_TRAILING_WHITESPACE
  RESULT_VARIABLE CUDA_HEADER_MISSING)
if(CUDA_HEADER_MISSING)
  message(FATAL_ERROR "cuda.h was not found.")
endif()

nanobind_add_module(_C NB_STATIC driver.cpp module.cpp runner.cpp)
target_compile_features(_C PRIVATE cxx_std_17)
target_compile_options(_C PRIVATE -Wall -Wextra)
target_include_directories(_C SYSTEM PRIVATE "${CUDA_HEADER_DIR}")
target_link_libraries(_C PRIVATE ${CMAKE_DL_LIBS})
install(TARGETS _C LIBRARY DESTINATION goodfast)
