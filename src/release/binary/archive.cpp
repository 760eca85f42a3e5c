#include "release/binary/archive.hpp"

#include <climits>
#include <map>

namespace anyccl::release {
namespace {

constexpr std::string_view kMagic = "!<arch>\n";
constexpr std::string_view kThinMagic = "!<thin>\n";
constexpr size_t kHeaderBytes = 60;
constexpr size_t kNameBytes = 16;
constexpr size_t kSizeField = 48;
constexpr size_t kSizeBytes = 10;

std::string_view name_field(Bytes header) { return base::trim(header.substr(0, kNameBytes)); }

// Updates the symbol index for members that have moved. The index begins with big-endian numbers: the count of symbols,
// and then the offset of the member that defines each.
std::string reindexed(Bytes index, size_t width, const std::map<uint64_t, uint64_t>& new_offsets) {
  const auto number_at = [&](uint64_t at) {
    uint64_t value = 0;
    for (const char byte : slice(index, at, width, "the archive's index"))
      value = value << 8 | static_cast<uint8_t>(byte);
    return value;
  };
  std::string result(index);
  for (uint64_t entry = 1, count = number_at(0); entry <= count; ++entry) {
    const auto moved = new_offsets.find(number_at(entry * width));
    if (moved == new_offsets.end()) throw_error("corrupt: the archive's index points to no member; run ranlib on it");
    for (size_t i = 0; i < width; ++i)
      result[entry * width + i] = static_cast<char>(moved->second >> 8 * (width - 1 - i));
  }
  return result;
}

}  // namespace

bool is_archive(Bytes file) { return file.starts_with(kMagic) || file.starts_with(kThinMagic); }

std::vector<ArchiveMember> read_archive(Bytes file) {
  if (file.starts_with(kThinMagic)) throw_error("a thin archive holds only names; give its members instead");
  std::vector<ArchiveMember> members;
  Bytes long_names;
  for (uint64_t at = kMagic.size(); at < file.size();) {
    const Bytes header = slice(file, at, kHeaderBytes, "an archive member's header");
    const auto size = base::parse_number<uint64_t>(header.substr(kSizeField, kSizeBytes));
    if (!size || !header.ends_with("`\n")) throw_error("corrupt: there is no archive member at offset ", at);
    const Bytes content = slice(file, at + kHeaderBytes, *size, "an archive member");
    std::string_view name = name_field(header);
    if (name.starts_with("#1/")) throw_error("archives in BSD's format are not supported");
    if (name == "//") long_names = content;
    if (name.starts_with('/')) {
      const auto offset = base::parse_number<size_t>(name.substr(1));
      name = offset && *offset < long_names.size() ? long_names.substr(*offset, PATH_MAX) : "";
      name = name.substr(0, name.find('\n'));
    }
    if (name.ends_with('/')) name.remove_suffix(1);
    members.push_back({std::string(name), header, content});
    at += kHeaderBytes + *size + *size % 2;
  }
  return members;
}

ByteRope rewrite_archive(Bytes file, const std::function<ByteRope(const ArchiveMember&)>& change) {
  const std::vector<ArchiveMember> members = read_archive(file);
  std::vector<ByteRope> contents;
  std::map<uint64_t, uint64_t> new_offsets;
  uint64_t offset = kMagic.size();
  for (const ArchiveMember& member : members) {
    ByteRope& content = contents.emplace_back();
    member.name.empty() ? content.add_view(member.content) : content.add(change(member));
    new_offsets[static_cast<uint64_t>(member.header.data() - file.data())] = offset;
    offset += kHeaderBytes + content.size() + content.size() % 2;
  }

  ByteRope result;
  result.add_view(kMagic);
  for (size_t i = 0; i < members.size(); ++i) {
    const std::string_view name = name_field(members[i].header);
    if (name == "/" || name == "/SYM64/")
      contents[i] = ByteRope(reindexed(members[i].content, name == "/" ? 4 : 8, new_offsets));
    std::string size = std::to_string(contents[i].size());
    size.resize(kSizeBytes, ' ');
    result.add_own(std::string(members[i].header).replace(kSizeField, kSizeBytes, size));
    result.add(contents[i]);
    if (contents[i].size() % 2 != 0) result.add_view("\n");
  }
  return result;
}

}  // namespace anyccl::release
