// Gives arbitrary bytes to every parser of `anyccl fatbin`. Anything but a refusal is a finding.
// With libFuzzer it searches; else it replays the files that it is given.
#include <cstdio>

#include "base/files.hpp"
#include "release/binary/archive.hpp"
#include "release/fatbin/bundle.hpp"
#include "release/fatbin/compare/compare.hpp"
#include "release/fatbin/host_rewrite.hpp"
#include "release/fatbin/prune.hpp"

namespace {

using namespace anyccl::release;
using namespace anyccl::release::fatbin;

std::string flatten(const Patchwork& content) {
  std::string bytes;
  content.write_to([&](Bytes piece) { bytes += piece; });
  return bytes;
}

template <class Action>
void unless_refused(Action action) {
  try {
    action();
  } catch (const Refusal&) {  // NOLINT(bugprone-empty-catch): the expected end.
  }
}

void exercise(Bytes file) {
  static const std::vector<Gpu> gpus = {Gpu("sm_90"), Gpu("gfx942")};
  unless_refused([&] {
    coverage_of(take_inventory(file), gpus[0]);
    take_inventory(flatten(prune(file, gpus)));
  });
  unless_refused([&] {
    const std::unique_ptr<FatBinary> binary = FatBinary::open(file);
    if (!binary) return;
    const std::string host = flatten(host_part(*binary, {{"@GFXARCH@"}, "name"}));
    verify_split(*binary, host, [](const Code&) { return true; }, [](const std::string&) { return nullptr; });
  });
  unless_refused([&] { Marker::decode(file); });
  // Against a copy with another byte, chosen by the file's last two.
  if (file.size() < sizeof(uint16_t)) return;
  std::string changed(file);
  changed[read<uint16_t>(file, file.size() - sizeof(uint16_t), "") % file.size()] ^= 1;
  unless_refused([&] { compare_binaries(file, changed); });
}

}  // namespace

#ifdef ANYCCL_LIBFUZZER
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {  // NOLINT(readability-identifier-naming)
  exercise({reinterpret_cast<const char*>(data), size});
  return 0;
}
#else
int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape): that is how a finding shows.
  for (const char* path : std::span(argv + 1, argv + argc)) {
    std::puts(path);
    exercise(anyccl::base::read_file(path).value());
  }
  return argc > 1 ? 0 : 1;
}
#endif
