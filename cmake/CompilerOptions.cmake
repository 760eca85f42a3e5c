set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
string(REPLACE "-O3" "-O2" CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")

add_compile_options(-Wall -Wextra -Wconversion -Wsign-conversion)
# A switch over the collectives has no default, so that one which forgets a new collective does not compile.
add_compile_options(-Werror=switch)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  add_compile_options(-Wshadow=local)
  # GCC 12 sees an impossible overlap in std::string's operator+ (its bug 105329).
  if(CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
    add_compile_options(-Wno-restrict)
  endif()
else()
  # Clang 19 warns in our code about a deprecated function that libstdc++ 12's own stable_sort uses.
  add_compile_options(-Wno-error=deprecated-declarations)
endif()
if(ANYCCL_WERROR)
  add_compile_options(-Werror)
endif()

if(ANYCCL_SANITIZE)
  # The check of vtables opens a pipe, and so misfires in the tests that leave a process no descriptor.
  add_compile_options(-fsanitize=${ANYCCL_SANITIZE} -fno-sanitize=vptr -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${ANYCCL_SANITIZE})
  if(ANYCCL_SANITIZE STREQUAL "thread" AND CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
    # The thread sanitizer does not model fences, and GCC warns of that. Our fences order only wake-ups and fault flags,
    # and protect no data that the sanitizer checks.
    add_compile_options(-Wno-tsan)
  endif()
endif()

# Compiles the sources in each of a target's top-level folders as one unit (a unity build). That takes less than half
# the time, because most of it goes into the same headers and templates. In return, file-local names must be unique
# within a folder. A file that has compile options of its own is still compiled separately.
function(anyccl_compile_by_folder target)
  get_target_property(sources ${target} SOURCES)
  foreach(source IN LISTS sources)
    set(folder top)
    if(source MATCHES "^([a-z_]+)/")
      set(folder ${CMAKE_MATCH_1})
    endif()
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${folder})
  endforeach()
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${ANYCCL_UNITY} UNITY_BUILD_MODE GROUP)
endfunction()
