# Sets `default_levels`, the instruction sets of the architecture that is built for, and
# `flags_<level>`. CMAKE_SYSTEM_PROCESSOR cannot tell: on a Mac it names the machine that builds.

include(CheckCXXSymbolExists)

# cpp/cpu.cpp tests for these same features.
set(flags_baseline "")
set(flags_avx2 -mavx2 -mfma)
set(flags_avx512 ${flags_avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl -mavx512vnni)
set(flags_dotprod -march=armv8.2-a+dotprod)

if(APPLE AND CMAKE_OSX_ARCHITECTURES)
  string(REGEX MATCH "x86_64h?" x86_target "${CMAKE_OSX_ARCHITECTURES}")
  string(REGEX MATCH "arm64e?" arm_target "${CMAKE_OSX_ARCHITECTURES}")
  list(LENGTH CMAKE_OSX_ARCHITECTURES n_architectures)
  if(n_architectures GREATER 1)
    # In a universal build each half gets only its own flags, and uses only its own levels.
    list(TRANSFORM flags_avx2 PREPEND "SHELL:-Xarch_${x86_target} ")
    list(TRANSFORM flags_avx512 PREPEND "SHELL:-Xarch_${x86_target} ")
    list(TRANSFORM flags_dotprod PREPEND "SHELL:-Xarch_${arm_target} ")
  endif()
else()
  # The compiler knows its target, also in a cross build.
  check_cxx_symbol_exists(__x86_64__ cstddef x86_target)
  check_cxx_symbol_exists(__aarch64__ cstddef arm_target)
endif()

set(default_levels baseline)
if(x86_target)
  list(APPEND default_levels avx2 avx512)
endif()
# cpp/cpu.cpp can ask only these systems for Arm's features.
if(arm_target AND (APPLE OR CMAKE_SYSTEM_NAME STREQUAL "Linux"))
  list(APPEND default_levels dotprod)
endif()
