find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module NumPy)
execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

file(GLOB_RECURSE binding_sources CONFIGURE_DEPENDS *.cpp)
nanobind_add_module(_core NOMINSIZE NB_SUPPRESS_WARNINGS ${binding_sources})
target_include_directories(_core PRIVATE .)
target_compile_options(_core PRIVATE -Wall -Wextra)
target_link_libraries(_core PRIVATE opsmith Python::NumPy)
# Hiding our copy of LLVM keeps it apart from those of PyTorch, JAX and Numba.
target_link_options(_core PRIVATE LINKER:--exclude-libs,ALL LINKER:--gc-sections LINKER:--as-needed)
# See calls/waiting.cpp.
target_link_options(_core PRIVATE LINKER:--wrap=__cxa_atexit)

if(SKBUILD)
  install(TARGETS _core LIBRARY DESTINATION opsmith)
else()
  set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${module_folder})
endif()
