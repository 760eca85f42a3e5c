// Gives arbitrary bytes to every parser of `anyccl fatbin`.
#include "fuzzing.hpp"
#include "release/binary/archive.hpp"
#include "release/fatbin/bundle.hpp"
#include "release/fatbin/compare/compare.hpp"
#include "release/fatbin/coverage.hpp"
#include "release/fatbin/host_rewrite.hpp"
#include "release/fatbin/prune.hpp"
#include "release/fatbin/wheel.hpp"

namespace anyccl::test {
namespace {

using namespace release;
using namespace release::fatbin;

std::string flatten(const ByteRope& content) {
  std::string bytes;
  content.write_to([&](Bytes piece) { bytes += piece; });
  return bytes;
}

}  // namespace

void exercise(Bytes input) {
  static const std::vector<Gpu> gpus = {Gpu("sm_90"), Gpu("gfx942")};
  ignoring_errors([&] {
    const Inventory inventory = take_inventory(input);
    verdict_of(inventory, gpus[0]);
    find_unneeded_code(inventory, gpus, Leftover::Reason::other_gpus);
    take_inventory(flatten(prune(input, gpus)));
  });
  ignoring_errors([&] {
    const std::unique_ptr<FatBinary> binary = FatBinary::open(input);
    if (!binary) return;
    const std::string host = flatten(host_part(*binary, {{"@GFXARCH@"}, "name"}));
    verify_split(*binary, host, [](const Code&) { return true; }, [](const std::string&) { return nullptr; });
  });
  ignoring_errors([&] { updated_record("a.dist-info/RECORD", input, {}); });
  ignoring_errors([&] { Marker::decode(input); });
  // Against a copy with another byte, chosen by the input's last two.
  if (input.size() < sizeof(uint16_t)) return;
  std::string changed(input);
  changed[read<uint16_t>(input, input.size() - sizeof(uint16_t), "") % input.size()] ^= 1;
  ignoring_errors([&] { compare_binaries(input, changed); });
}

}  // namespace anyccl::test
