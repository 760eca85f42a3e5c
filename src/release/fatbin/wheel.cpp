#include "release/fatbin/wheel.hpp"

#include <openssl/evp.h>

#include <algorithm>
#include <array>

#include "base/files.hpp"
#include "release/artifact/tar.hpp"
#include "release/files/digest.hpp"
#include "release/support/error.hpp"

namespace anyccl::release::fatbin {
namespace {

namespace fs = std::filesystem;
using artifact::TarMember;

constexpr uint64_t kLargestRecord = uint64_t{256} << 20;

// A RECORD has digests in the URL-safe form of Base64, without padding.
std::string hash_and_size(const OpenFile& file) {
  Digest digest;
  const uint64_t size = file.read([&](Bytes piece) { digest.add(piece); });
  const std::string raw = digest.bytes();
  std::array<unsigned char, 64> encoded{};
  const int length =
      EVP_EncodeBlock(encoded.data(), reinterpret_cast<const unsigned char*>(raw.data()), static_cast<int>(raw.size()));
  std::string text(encoded.begin(), encoded.begin() + length);
  std::erase(text, '=');
  std::ranges::replace(text, '+', '-');
  std::ranges::replace(text, '/', '_');
  return base::concat("sha256=", text, ",", size);
}

// Each row is `path,hash,size` in CSV. Only the path can contain a comma, and then it is quoted.
std::string updated_row(const fs::path& root, std::string_view row, const Replacements& replacements) {
  const size_t last_comma = row.rfind(',');
  const size_t path_end = row.substr(0, last_comma).rfind(',');
  if (path_end == std::string_view::npos) return std::string(row);
  std::string path(row.substr(0, path_end));
  if (path.size() >= 2 && path.starts_with('"'))
    path = base::replace_all(path.substr(1, path.size() - 2), "\"\"", "\"");
  const auto found = replacements.find((root / path).lexically_normal());
  if (found == replacements.end()) return std::string(row);
  return base::concat(row.substr(0, path_end), ",", hash_and_size(OpenFile(found->second)));
}

bool is_signature_of_record(const fs::path& path) {
  return (path.extension() == ".jws" || path.extension() == ".p7s") && is_record(path.parent_path() / path.stem());
}

}  // namespace

void for_each_member(const OpenFile& archive, const fs::path& scratch, const MemberVisitor& visit) {
  const fs::path extracted = scratch / "member";
  artifact::TarReader reader(archive);
  while (const std::optional<TarMember> member = reader.next()) {
    if (member->kind != TarMember::Kind::file) continue;
    base::NewFile file(extracted);
    reader.read([&](Bytes piece) { file.append(piece); });
    file.commit();
    visit(member->path, extracted);
    // Some file systems write a file to disk at once if it is renamed over another.
    fs::remove(extracted);
  }
}

bool is_record(const fs::path& path) {
  return path.filename() == "RECORD" && path.parent_path().extension() == ".dist-info";
}

std::string updated_record(const fs::path& path, Bytes text, const Replacements& replacements) {
  const fs::path root = path.parent_path().parent_path();
  std::string result;
  while (!text.empty()) {
    const std::string_view row = text.substr(0, text.find_first_of("\r\n"));
    result.append(updated_row(root, row, replacements)).append(text.substr(row.size(), 1));
    text.remove_prefix(std::min(row.size() + 1, text.size()));
  }
  return result;
}

void rewrite_wheel(const OpenFile& wheel, const Replacements& replacements, const Sink& sink) {
  artifact::TarReader reader(wheel);
  artifact::TarWriter writer(artifact::TarWriter::Zip(), sink);
  const Sink write = [&](Bytes piece) { writer.write(piece); };
  while (std::optional<TarMember> member = reader.next()) {
    // A signature of the old RECORD would be wrong for the new one.
    if (member->path.empty() || is_signature_of_record(member->path)) continue;
    if (member->kind != TarMember::Kind::file) {
      writer.add(*member);
    } else if (const auto replaced = replacements.find(member->path); replaced != replacements.end()) {
      const OpenFile content(replaced->second);
      member->size = content.size();
      writer.add(*member);
      content.read(write);
    } else if (is_record(member->path)) {
      if (member->size > kLargestRecord) throw_error("corrupt: ", member->path, " has ", member->size, " bytes");
      std::string text;
      reader.read([&](Bytes piece) { text += piece; });
      text = updated_record(member->path, text, replacements);
      member->size = text.size();
      writer.add(*member);
      write(text);
    } else {
      writer.add(*member);
      reader.read(write);
    }
  }
  writer.finish();
}

}  // namespace anyccl::release::fatbin
