# Sets `default_levels`, the instruction sets of the architecture that is built for, and
# `flags_<level>`. CMAKE_SYSTEM_PROCESSOR cannot tell: on a Mac it names the machine that builds.

include(CheckCXXSymbolExists)

# cpp/cpu.cpp tests for these same features.
set(flags_baseline "")
set(flags_avx2 -mavx2 -mfma)
set(flags_avx512 ${flags_avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl -mavx512vnni)

if(APPLE AND CMAKE_OSX_ARCHITECTURES)
  string(REGEX MATCH "x86_64h?" x86_target "${CMAKE_OSX_ARCHITECTURES}")
  list(LENGTH CMAKE_OSX_ARCHITECTURES n_architectures)
  if(n_architectures GREATER 1)
    # In a universal build only the x86 half gets the flags. On Arm, cpu.cpp chooses baseline.
    list(TRANSFORM flags_avx2 PREPEND "SHELL:-Xarch_${x86_target} ")
    list(TRANSFORM flags_avx512 PREPEND "SHELL:-Xarch_${x86_target} ")
  endif()
else()
  # The compiler knows its target, also in a cross build.
  check_cxx_symbol_exists(__x86_64__ cstddef x86_target)
endif()

set(default_levels baseline)
if(x86_target)
  list(APPEND default_levels avx2 avx512)
endif()
