#include "release/binary/archive.hpp"

#include <climits>
#include <map>

#include "base/align.hpp"

namespace anyccl::release {
namespace {

constexpr std::string_view kMagic = "!<arch>\n";
constexpr std::string_view kThinMagic = "!<thin>\n";
constexpr std::string_view kBsdLongName = "#1/";
constexpr std::string_view kBsdIndex = "__.SYMDEF";
constexpr size_t kHeaderBytes = 60;
constexpr size_t kNameBytes = 16;
constexpr size_t kSizeField = 48;
constexpr size_t kSizeBytes = 10;

std::string_view name_field(Bytes header) {
  return header.size() > kHeaderBytes ? text_at(header, kHeaderBytes) : base::trim(header.substr(0, kNameBytes));
}

// Updates the symbol index for members that have moved. GNU's index begins with big-endian numbers: the count of
// symbols, and then the offset of the member that defines each. BSD's numbers are little-endian: the size of a table,
// and then for each symbol the offsets of its name and of its member.
std::string reindexed(Bytes index, std::string_view name, const std::map<uint64_t, uint64_t>& new_offsets) {
  const bool is_bsd = name.starts_with(kBsdIndex);
  const size_t width = name.find("64") != std::string_view::npos ? 8 : 4;
  const auto shift_of = [&](size_t byte) { return 8 * (is_bsd ? byte : width - 1 - byte); };
  const auto number_at = [&](uint64_t at) {
    const Bytes bytes = slice(index, at, width, "the archive's index");
    uint64_t value = 0;
    for (size_t i = 0; i < width; ++i) value |= uint64_t{static_cast<uint8_t>(bytes[i])} << shift_of(i);
    return value;
  };
  const uint64_t step = is_bsd ? 2 * width : width;
  std::string result(index);
  for (uint64_t entry = 1, count = is_bsd ? number_at(0) / step : number_at(0); entry <= count; ++entry) {
    const auto moved = new_offsets.find(number_at(entry * step));
    if (moved == new_offsets.end()) throw_error("corrupt: the archive's index points to no member; run ranlib on it");
    for (size_t i = 0; i < width; ++i) result[entry * step + i] = static_cast<char>(moved->second >> shift_of(i));
  }
  return result;
}

}  // namespace

bool is_archive(Bytes file) { return file.starts_with(kMagic) || is_thin_archive(file); }

bool is_thin_archive(Bytes file) { return file.starts_with(kThinMagic); }

std::vector<ArchiveMember> read_archive(Bytes file) {
  if (is_thin_archive(file)) throw_error("a thin archive holds only names; give its members instead");
  std::vector<ArchiveMember> members;
  Bytes long_names;
  for (uint64_t at = kMagic.size(); at < file.size();) {
    Bytes header = slice(file, at, kHeaderBytes, "an archive member's header");
    const auto size = base::parse_number<uint64_t>(header.substr(kSizeField, kSizeBytes));
    if (!size || !header.ends_with("`\n")) throw_error("corrupt: there is no archive member at offset ", at);
    Bytes content = slice(file, at + kHeaderBytes, *size, "an archive member");
    if (header.starts_with(kBsdLongName)) {
      const auto length = base::parse_number<uint64_t>(name_field(header).substr(kBsdLongName.size()));
      if (!length || *length > content.size()) throw_error("corrupt: the member at offset ", at, " has no name");
      header = file.substr(at, kHeaderBytes + *length);
      content.remove_prefix(*length);
    }
    std::string_view name = name_field(header);
    if (name.starts_with(kBsdIndex)) name = "";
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
    offset = base::round_up(offset + member.header.size() + content.size(), uint64_t{2});
  }

  ByteRope result;
  result.add_view(kMagic);
  for (size_t i = 0; i < members.size(); ++i) {
    const std::string_view name = name_field(members[i].header);
    if (name == "/" || name == "/SYM64/" || name.starts_with(kBsdIndex))
      contents[i] = ByteRope(reindexed(members[i].content, name, new_offsets));
    std::string size = std::to_string(members[i].header.size() - kHeaderBytes + contents[i].size());
    size.resize(kSizeBytes, ' ');
    result.add_own(std::string(members[i].header).replace(kSizeField, kSizeBytes, size));
    result.add(contents[i]);
    if (result.size() % 2 != 0) result.add_view("\n");
  }
  return result;
}

}  // namespace anyccl::release
