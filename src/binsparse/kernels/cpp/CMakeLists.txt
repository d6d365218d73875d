cmake_minimum_required(VERSION 3.18...3.31)
set(CMAKE_BUILD_TYPE Release CACHE STRING "")
project(binsparse LANGUAGES CXX)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
# The cached folder may be that of an earlier, temporary build environment.
unset(nanobind_DIR CACHE)
find_package(nanobind CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/plugin\\.cpp$")
nanobind_add_module(_native NOMINSIZE NB_SUPPRESS_WARNINGS ${sources})
# Reading Python's headers once makes nanobind's own library compile much sooner.
set_target_properties(nanobind-static PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
find_package(FastFloat CONFIG QUIET)
if(FastFloat_FOUND)
  target_link_libraries(_native PRIVATE FastFloat::fast_float)
endif()
# HDF5 looks only at files whose names start with "lib".
add_library(binsparse_packed MODULE plugin.cpp)
set_target_properties(binsparse_packed PROPERTIES PREFIX lib CXX_STANDARD 17)
if(NOT MSVC)
  target_compile_options(_native PRIVATE -Wall -Wextra)
  target_compile_options(binsparse_packed PRIVATE -Wall -Wextra)
endif()

if(SKBUILD_STATE STREQUAL "wheel")
  install(TARGETS _native LIBRARY DESTINATION binsparse/kernels)
  install(TARGETS binsparse_packed LIBRARY DESTINATION binsparse/kernels/hdf5_plugin)
else()
  # In place. The expression stops Visual Studio from adding a folder for the configuration.
  set(kernels "$<1:${PROJECT_SOURCE_DIR}/..>")
  set_target_properties(_native PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${kernels}")
  set_target_properties(binsparse_packed PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${kernels}/hdf5_plugin")
endif()
