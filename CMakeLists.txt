cmake_minimum_required(VERSION 3.20)
project(opsmith VERSION 0.1.0 LANGUAGES C CXX)

option(OPSMITH_PYTHON "Build the Python module" ON)
option(OPSMITH_LIBRARY "Build and install the C++ library" ON)
option(OPSMITH_TESTS "Build the C++ tests" OFF)
set(OPSMITH_SANITIZE "" CACHE STRING "address (which includes undefined behaviour) or thread")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

find_program(CCACHE ccache)
if(CCACHE)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CCACHE})
endif()

include(cmake/dependencies.cmake)
include(cmake/export_runtime.cmake)

file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS src/*.cpp)
file(GLOB api_sources CONFIGURE_DEPENDS src/api/*.cpp)
list(REMOVE_ITEM core_sources ${api_sources})
add_library(opsmith STATIC ${core_sources})
target_include_directories(opsmith PUBLIC include src)
# The interpreter and constant folding must round as the graph says.
target_compile_options(opsmith PRIVATE -Wall -Wextra -ffp-contract=off)
target_link_libraries(opsmith PUBLIC fmt::fmt Threads::Threads
                              PRIVATE nlohmann_json::nlohmann_json opsmith_llvm ${isl_library} ${CMAKE_DL_LIBS})

# The disk cache tells one build of the compiler from another by this.
target_link_options(opsmith INTERFACE LINKER:--build-id)

set(module_folder ${PROJECT_SOURCE_DIR}/python/opsmith)
if(OPSMITH_SANITIZE)
  include(cmake/sanitizers.cmake)
endif()

if(OPSMITH_LIBRARY OR OPSMITH_TESTS)
  find_package(dlpack QUIET)
  opsmith_require(dlpack_FOUND "the DLPack header" libdlpack-dev)
  add_library(opsmith_api OBJECT ${api_sources})
  target_compile_options(opsmith_api PRIVATE -Wall -Wextra)
  target_link_libraries(opsmith_api PUBLIC opsmith dlpack::dlpack)
endif()

if(OPSMITH_LIBRARY)
  include(cmake/library.cmake)
endif()

if(OPSMITH_PYTHON)
  add_subdirectory(python/bindings)
endif()

if(OPSMITH_TESTS)
  find_package(GTest REQUIRED)
  file(GLOB test_sources CONFIGURE_DEPENDS tests/cpp/*.cpp)
  add_executable(opsmith_tests ${test_sources})
  target_compile_options(opsmith_tests PRIVATE -Wall -Wextra -O1)
  # The fuzzer of C source builds it with the sanitizer that the tests have.
  list(JOIN sanitizer_flags " " c_flags)
  set_source_files_properties(tests/cpp/fuzz_test.cpp PROPERTIES
                              COMPILE_DEFINITIONS "C_COMPILER=\"${CMAKE_C_COMPILER} ${c_flags}\"")
  target_link_libraries(opsmith_tests PRIVATE opsmith_api GTest::gmock GTest::gtest_main)
  add_subdirectory(tests/gpu)
endif()
