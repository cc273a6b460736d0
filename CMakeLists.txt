cmake_minimum_required(VERSION 3.20)
project(hingemix LANGUAGES CXX)

if(NOT CMAKE_CXX_COMPILER_ID MATCHES "GNU|Clang")
  message(FATAL_ERROR
    "hingemix's loops use GCC and Clang vector types, which ${CMAKE_CXX_COMPILER_ID} lacks. "
    "Set CXX to g++, clang++ or, on Windows, clang-cl.")
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)

include(cpp/levels.cmake)
set(HINGEMIX_LEVELS "${default_levels}" CACHE STRING "Instruction sets to build")
option(HINGEMIX_WERROR "Treat warnings as errors" OFF)
set(HINGEMIX_SANITIZE "" CACHE STRING "What to pass to -fsanitize; see `python3 dev.py sanitize`")

set(common_flags -ffp-contract=fast -fno-math-errno -Wall -Wextra)
if(MSVC)
  list(TRANSFORM common_flags PREPEND "/clang:")
endif()

if(HINGEMIX_SANITIZE)
  list(APPEND common_flags -fsanitize=${HINGEMIX_SANITIZE} -fno-sanitize-recover=all
    -O1 -g1 -fno-omit-frame-pointer -D_GLIBCXX_ASSERTIONS)
  add_link_options(-fsanitize=${HINGEMIX_SANITIZE})
endif()

function(add_extension name)
  nanobind_add_module(${name} NOMINSIZE NB_SUPPRESS_WARNINGS NB_DOMAIN hingemix${name} ${ARGN})
  target_include_directories(${name} PRIVATE cpp)
  target_compile_options(${name} PRIVATE ${common_flags} $<$<BOOL:${HINGEMIX_WERROR}>:-Werror>)
  install(TARGETS ${name} LIBRARY DESTINATION hingemix/_compute)
endfunction()

# The derivations are kept once, in docs/, and `hingemix study --derivations` reads them.
install(DIRECTORY docs/derivations DESTINATION hingemix/report FILES_MATCHING PATTERN "[0-9]*.md")

add_extension(_cpu cpp/cpu.cpp)

# One module per instruction set keeps wide instructions out of code that older CPUs run.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS cpp/*.cpp)
list(FILTER sources EXCLUDE REGEX "/cpu\\.cpp$")
foreach(level IN LISTS HINGEMIX_LEVELS)
  add_extension(_native_${level} ${sources})
  target_compile_options(_native_${level} PRIVATE ${flags_${level}})
  target_compile_definitions(_native_${level} PRIVATE HINGEMIX_MODULE=_native_${level})
endforeach()
