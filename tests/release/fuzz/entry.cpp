#include <cstdio>
#include <span>

#include "base/files.hpp"
#include "fuzzing.hpp"

#ifdef ANYCCL_LIBFUZZER
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {  // NOLINT(readability-identifier-naming)
  anyccl::test::exercise({reinterpret_cast<const char*>(data), size});
  return 0;
}
#else
int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape): that is how a finding shows.
  for (const char* path : std::span(argv + 1, argv + argc)) {
    std::puts(path);
    anyccl::test::exercise(anyccl::base::read_file(path).value());
  }
  return argc > 1 ? 0 : 1;
}
#endif
