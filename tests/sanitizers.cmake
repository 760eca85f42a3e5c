# ./dev gives this file to its sanitized builds as CMAKE_PROJECT_anyccl_INCLUDE. It keeps them cheap to compile.
#
# They are Release builds with a few more options. A target that is not worth instrumenting loses those options again.
# Its compile commands then equal those of the main build, so ccache already has its objects.

option(ANYCCL_SANITIZE_THOROUGHLY "Optimise for long runs, and instrument the commands' own code too" OFF)
if(ANYCCL_SANITIZE_THOROUGHLY)
  add_compile_options(-O1 -g1 -UNDEBUG)
else()
  add_compile_options(-Og -g1 -UNDEBUG)
endif()

function(anyccl_do_not_instrument target)
  get_target_property(options ${target} COMPILE_OPTIONS)
  # The first option is the level of optimisation from above.
  list(POP_FRONT options)
  list(FILTER options EXCLUDE REGEX "^-(f(no-)?sanitize|fno-omit-frame-pointer$|O0$|g1$|UNDEBUG$)")
  set_target_properties(${target} PROPERTIES COMPILE_OPTIONS "${options}")
endfunction()

function(anyccl_choose_what_to_instrument)
  # The thread sanitizer must see how the tests order their own threads, or it reports races that are none.
  if(NOT ANYCCL_SANITIZE MATCHES "address")
    return()
  endif()
  get_property(tests GLOBAL PROPERTY ANYCCL_TEST_PROGRAMS)
  foreach(target IN LISTS tests)
    anyccl_do_not_instrument(${target})
  endforeach()
  if(TARGET anyccl_release AND NOT ANYCCL_SANITIZE_THOROUGHLY)
    # The parsers of downloaded files are all in anyccl_release. Checks for undefined behaviour would make it take 40%
    # longer to compile, so it gets those only under --full.
    target_compile_options(anyccl_release PRIVATE -fno-sanitize=undefined)
    anyccl_do_not_instrument(anyccl_cli)
    anyccl_do_not_instrument(anyccl_command)
    # The linker keeps the first copy of each inline function and template, so the instrumented copies must come first.
    target_sources(anyccl_command PRIVATE $<TARGET_OBJECTS:anyccl_release>)
  endif()
endfunction()
cmake_language(DEFER CALL anyccl_choose_what_to_instrument)
