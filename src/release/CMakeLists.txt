add_library(anyccl_release STATIC
  artifact/checksum.cpp
  artifact/descriptor.cpp
  artifact/folder.cpp
  artifact/name.cpp
  artifact/output_tree.cpp
  artifact/pack.cpp
  artifact/shards.cpp
  artifact/tar_reader.cpp
  artifact/tar_writer.cpp
  artifact/unpack.cpp
  binary/archive.cpp
  binary/compression.cpp
  binary/elf.cpp
  binary/elf_editor.cpp
  binary/mapped_file.cpp
  bisect/bisection.cpp
  bisect/builds/catalog.cpp
  bisect/builds/finder.cpp
  bisect/builds/installer.cpp
  bisect/builds/layers.cpp
  bisect/builds/location.cpp
  bisect/builds/overlay.cpp
  bisect/builds/prefetcher.cpp
  bisect/builds/run_finder.cpp
  bisect/builds/run_map.cpp
  bisect/builds/scope.cpp
  bisect/builds/source_folder.cpp
  bisect/builds/tree_cache.cpp
  bisect/environment.cpp
  bisect/evidence.cpp
  bisect/hunt.cpp
  bisect/journal.cpp
  bisect/plan.cpp
  bisect/range/clone_history.cpp
  bisect/range/github_history.cpp
  bisect/range/range.cpp
  bisect/search/conclusion.cpp
  bisect/search/exact_metric.cpp
  bisect/search/flaky.cpp
  bisect/search/metric.cpp
  bisect/search/next_run.cpp
  bisect/search/plain.cpp
  bisect/search/step_filter.cpp
  bisect/session.cpp
  bisect/settings.cpp
  bisect/trial.cpp
  capture.cpp
  digest.cpp
  fatbin/bundle.cpp
  fatbin/code.cpp
  fatbin/compare/compare.cpp
  fatbin/compare/constant_layout.cpp
  fatbin/compare/contents.cpp
  fatbin/compare/image.cpp
  fatbin/compare/instruction.cpp
  fatbin/compare/lockstep.cpp
  fatbin/compare/names.cpp
  fatbin/container.cpp
  fatbin/databases.cpp
  fatbin/host_rewrite.cpp
  fatbin/inventory.cpp
  fatbin/kpack.cpp
  fatbin/prune.cpp
  fatbin/split.cpp
  fatbin/wrappers.cpp
  git/blobs.cpp
  git/lfs.cpp
  git/repository.cpp
  input/findings.cpp
  input/pattern.cpp
  input/text_file.cpp
  input/toml_table.cpp
  logged_run.cpp
  open_file.cpp
  percent.cpp
  secrets.cpp
  snapshot/adopt.cpp
  snapshot/aliases.cpp
  snapshot/candidate.cpp
  snapshot/change.cpp
  snapshot/checkout.cpp
  snapshot/commit_source.cpp
  snapshot/content.cpp
  snapshot/distance.cpp
  snapshot/folder_source.cpp
  snapshot/gate.cpp
  snapshot/globs.cpp
  snapshot/inference.cpp
  snapshot/labels.cpp
  snapshot/mentions.cpp
  snapshot/metadata.cpp
  snapshot/originals.cpp
  snapshot/patches.cpp
  snapshot/record.cpp
  snapshot/references.cpp
  snapshot/rewrite.cpp
  snapshot/settings.cpp
  snapshot/setup.cpp
  snapshot/site.cpp
  snapshot/stage.cpp
  snapshot/starlark.cpp
  snapshot/transaction.cpp
  stage/build.cpp
  store/actions_store.cpp
  store/cache.cpp
  store/fetch.cpp
  store/folder_store.cpp
  store/github.cpp
  store/github_api.cpp
  store/http.cpp
  store/listings.cpp
  store/push.cpp
  store/runs.cpp
  store/s3_store.cpp
  store/selection.cpp
  store/store.cpp
  store/web_store.cpp
  topology/check.cpp
  topology/cmake.cpp
  topology/families.cpp
  topology/graph.cpp
  topology/matrix.cpp
  topology/projects.cpp
  topology/read_topology.cpp
  topology/test_table.cpp
  topology/topology.cpp
  tree.cpp)
anyccl_compile_by_folder(anyccl_release)
target_link_libraries(anyccl_release PUBLIC anyccl_base anyccl_command_libraries PRIVATE anyccl_release_libraries)
target_include_directories(anyccl_release PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_compile_definitions(anyccl_release PRIVATE TOML_HEADER_ONLY=0 TOML_SHARED_LIB=1)
if(ANYCCL_SANITIZE AND NOT ANYCCL_SANITIZE MATCHES "fuzzer")
  # Optimising with instrumentation would treble the time to compile.
  target_compile_options(anyccl_release PRIVATE -O0)
endif()

file(READ topology/therock_families.toml families)
file(CONFIGURE OUTPUT therock_families.inc CONTENT "R\"toml(${families})toml\"" @ONLY)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS topology/therock_families.toml)

# For ./dev fuzz.
if(ANYCCL_SANITIZE MATCHES "fuzzer-no-link")
  add_executable(fatbin_fuzzer ${PROJECT_SOURCE_DIR}/tests/release/fuzz/fatbin_fuzzer.cpp)
  target_compile_definitions(fatbin_fuzzer PRIVATE ANYCCL_LIBFUZZER)
  target_link_options(fatbin_fuzzer PRIVATE -fsanitize=fuzzer)
  target_link_libraries(fatbin_fuzzer PRIVATE anyccl_release)
endif()
