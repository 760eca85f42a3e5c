# ./dev gives this file to its sanitized builds as CMAKE_PROJECT_anyccl_INCLUDE. It keeps them cheap to compile.
#
# They are Release builds with a few more options. A target that is not worth instrumenting loses those options again.
# Its compile commands then equal those of the main build, so ccache already has its objects.

option(ANYCCL_SANITIZE_THOROUGHLY "Optimise for long runs, and instrument all of the command" OFF)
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

# The release tools take minutes to instrument whole, and their parsers of downloaded files are less than half of them.
function(anyccl_instrument_only_parsers)
  foreach(target anyccl_release anyccl_cli anyccl_command)
    anyccl_do_not_instrument(${target})
  endforeach()
  # These folders leave archives, binaries, listings, GitHub's answers and TOML to the others to parse.
  set(without_parsers "bisect|snapshot|stage")
  get_target_property(folders anyccl_release SOURCES)
  list(TRANSFORM folders REPLACE "/.*" "")
  list(TRANSFORM folders REPLACE ".*[.]cpp$" top)
  list(FILTER folders EXCLUDE REGEX "^(${without_parsers})$")
  get_target_property(binary_dir anyccl_release BINARY_DIR)
  foreach(folder IN LISTS folders)
    set_source_files_properties(${binary_dir}/CMakeFiles/anyccl_release.dir/Unity/unity_${folder}_cxx.cxx
      TARGET_DIRECTORY anyccl_release PROPERTIES COMPILE_OPTIONS "-O0;-g1;-fsanitize=address;-fno-omit-frame-pointer")
  endforeach()
  # The linker keeps the first copy of each inline function and template, so the instrumented copies must come first.
  target_sources(anyccl_command PRIVATE
    "$<FILTER:$<TARGET_OBJECTS:anyccl_release>,EXCLUDE,unity_(${without_parsers})_cxx>")
endfunction()

function(anyccl_choose_what_to_instrument)
  # The thread sanitizer must see how the tests order their own threads, or it reports races that are none.
  if(NOT ANYCCL_SANITIZE MATCHES "address")
    return()
  endif()
  get_property(tests GLOBAL PROPERTY ANYCCL_TEST_PROGRAMS)
  foreach(target IN LISTS tests ITEMS anyccl_checker)
    anyccl_do_not_instrument(${target})
  endforeach()
  if(TARGET anyccl_release AND NOT ANYCCL_SANITIZE_THOROUGHLY)
    anyccl_instrument_only_parsers()
  endif()
endfunction()
cmake_language(DEFER CALL anyccl_choose_what_to_instrument)
