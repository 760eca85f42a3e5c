#include "release/artifact/unpack.hpp"

#include <map>

#include "release/artifact/checksum.hpp"
#include "release/artifact/folder.hpp"
#include "release/artifact/name.hpp"
#include "release/files/folders.hpp"
#include "release/support/lists.hpp"
#include "release/support/parallel.hpp"

namespace anyccl::release::artifact {
namespace {

namespace fs = std::filesystem;

constexpr const char* kPrebuilt = ".prebuilt";

Names read_prefixes(TarReader& reader) {
  constexpr uint64_t kMostBytes = 1 << 20;
  std::optional<TarMember> first = reader.next();
  if (first && first->path.empty()) first = reader.next();
  if (!first || first->path != kManifest || first->kind != TarMember::Kind::file)
    throw_error("its first member must be ", kManifest, first ? ", not " + first->path : "");
  if (first->size > kMostBytes) throw_error(kManifest, " is larger than 1 MiB");
  std::string text;
  reader.read([&](Bytes piece) { text += piece; });
  return parse_manifest(text, kManifest);
}

std::string below_prefix(const std::string& path, const Names& prefixes) {
  for (const std::string& prefix : prefixes) {
    if (prefix == ".") return path;
    if (path.size() > prefix.size() && path[prefix.size()] == '/' && path.starts_with(prefix))
      return path.substr(prefix.size() + 1);
  }
  throw_error(path, " lies outside the prefixes of ", kManifest);
}

// Returns whether the member is a prefix or a folder above one. TheRock stores no such members, but tar does.
bool leads_to_prefix(const TarMember& member, const Names& prefixes) {
  const auto lies_below = [&](const std::string& prefix) { return (prefix + "/").starts_with(member.path + "/"); };
  return member.kind == TarMember::Kind::folder && (member.path.empty() || std::ranges::any_of(prefixes, lies_below));
}

// TheRock's tools choose the decompressor by the extension.
void expect_compression_as_named(const OpenFile& archive) {
  std::string start(6, '\0');
  archive.read_at(0, start.data(), start.size());
  // A zstd file may begin with a skippable frame, as those of pzstd do.
  const bool is_zstd = start.starts_with("\x28\xb5\x2f\xfd") || start.substr(1, 3) == "\x2a\x4d\x18";
  const bool is_named_zstd = archive_extension(archive.name()) == kZstdExtension;
  const bool is_xz = start.starts_with("\3757zXZ");
  if (is_named_zstd ? !is_zstd : !is_xz)
    throw_error("it is not compressed with ", is_named_zstd ? "zstd" : "xz", ", as its name says");
}

}  // namespace

Unpacker::Unpacker(std::string output, UnpackMode mode, UnpackTotals limits, OutputTree::Options options)
    : output_(std::move(output)),
      mode_(mode),
      limits_(limits),
      inputs_(options.inputs),
      tree_(output_, std::move(options)) {}

void Unpacker::count(const TarMember& member) {
  if (++members_ > limits_.members)
    throw_error("there are more members than the limit of ", limits_.members, " (--max-members)");
  const uint64_t before = bytes_.fetch_add(member.size);
  if (member.size > limits_.bytes || before + member.size > limits_.bytes)
    throw_error("with ", member.path, ", the unpacked size passes the limit of ", limits_.bytes, " bytes (--max-size)");
}

void Unpacker::add(const OpenFile& archive) {
  with_context(archive.name(), [&] {
    if (mode_ == UnpackMode::extract) return extract(archive);
    mode_ == UnpackMode::merge ? write_as_it_is(archive, tree_) : write_by_prefixes(archive);
  });
}

void Unpacker::write_as_it_is(const OpenFile& archive, OutputTree& tree) {
  OutputTree::Writer writer(tree, archive.name());
  TarReader reader(archive);
  while (const std::optional<TarMember> member = reader.next()) {
    count(*member);
    writer.add(*member, [&](const Sink& sink) { reader.read(sink); });
  }
}

void Unpacker::extract(const OpenFile& archive) {
  std::string name = fs::path(archive.name()).filename();
  name.resize(std::min(name.size(), name.rfind(".tar")));
  if (name.find_first_not_of('.') == std::string::npos) throw_error("it has no name to give its folder");
  {
    const std::scoped_lock lock(mutex_);
    if (!folders_.insert(name).second) throw_error("another archive is extracted to ", name, " too");
  }
  const fs::path place = fs::path(output_) / name;
  inputs_.expect_none_in(place);
  expect_replaceable(place);
  const ScratchFolder scratch(output_);
  OutputTree tree(scratch.path() / name, {.is_scratch = true});
  write_as_it_is(archive, tree);
  move_into_place(scratch.path() / name, place);
}

void Unpacker::write_by_prefixes(const OpenFile& archive) {
  TarReader reader(archive);
  const Names prefixes = read_prefixes(reader);
  OutputTree::Writer writer(tree_, archive.name());
  if (mode_ == UnpackMode::bootstrap) {
    if (has(prefixes, ".")) throw_error("its prefix . would empty the whole output folder");
    const std::scoped_lock lock(mutex_);
    for (const std::string& prefix : prefixes) {
      if (!folders_.insert(prefix).second) continue;
      inputs_.expect_none_in(fs::path(output_) / prefix);
      // The marker goes first, so that an interrupt cannot leave it beside a prefix that is half emptied.
      writer.remove(prefix + kPrebuilt);
      writer.clear(prefix);
    }
  }
  const auto place_of = [&](const std::string& path) {
    const std::string below = below_prefix(path, prefixes);
    return mode_ == UnpackMode::flatten ? below : path;
  };
  while (std::optional<TarMember> member = reader.next()) {
    count(*member);
    if (leads_to_prefix(*member, prefixes)) continue;
    member->path = place_of(member->path);
    if (member->kind == TarMember::Kind::hard_link) member->target = place_of(member->target);
    writer.add(*member, [&](const Sink& sink) { reader.read(sink); });
  }
}

UnpackTotals Unpacker::finish() {
  if (mode_ == UnpackMode::bootstrap) {
    // The markers are written last, so that a build never takes a half-unpacked prefix for a complete one.
    OutputTree::Writer writer(tree_, "the bootstrap");
    for (const std::string& prefix : folders_) writer.add({prefix + kPrebuilt}, [](const Sink&) {});
  }
  return {bytes_, members_};
}

void Unpacker::remove_empty_prefixes() const {
  if (mode_ != UnpackMode::bootstrap) return;
  for (const std::string& prefix : folders_) rmdir((fs::path(output_) / prefix).c_str());
}

UnpackTotals unpack_archives(const Names& paths, const std::string& output, UnpackMode mode, UnpackTotals limits) {
  // Start with the largest, so that the threads finish at about the same time.
  std::vector<std::pair<uint64_t, std::string>> archives;
  archives.reserve(paths.size());
  for (const std::string& path : paths) archives.emplace_back(OpenFile(path).size(), path);
  std::ranges::sort(archives, std::greater());
  archives.erase(std::unique(archives.begin(), archives.end()), archives.end());
  Names inputs = paths;
  for (const std::string& path : paths) inputs.push_back(path + kChecksumExtension);
  Unpacker unpacker(output, mode, limits, {Inputs(inputs)});
  for_each_in_parallel(archives.size(), [&](size_t i) { unpacker.add(open_archive(archives[i].second)); }, 8);
  return unpacker.finish();
}

void expect_intact(const OpenFile& archive) {
  with_context(archive.name(), [&] {
    expect_compression_as_named(archive);
    TarReader reader(archive);
    const Names prefixes = read_prefixes(reader);
    std::map<std::string, TarMember::Kind> kinds;
    while (const std::optional<TarMember> member = reader.next()) {
      if (leads_to_prefix(*member, prefixes)) continue;
      below_prefix(member->path, prefixes);
      for (fs::path above = fs::path(member->path).parent_path(); !above.empty(); above = above.parent_path()) {
        if (kinds.try_emplace(above, TarMember::Kind::folder).first->second != TarMember::Kind::folder)
          throw_error(member->path, " lies behind ", above.string(), ", which is no folder");
      }
      const bool is_hard_link = member->kind == TarMember::Kind::hard_link;
      if (is_hard_link && (!kinds.contains(member->target) || kinds.at(member->target) != TarMember::Kind::file))
        throw_error(member->path, " is a hard link to ", member->target, ", which is no file before it");
      kinds[member->path] = is_hard_link ? TarMember::Kind::file : member->kind;
      if (member->kind == TarMember::Kind::file) reader.read([](Bytes) {});
    }
    if (!reader.has_end_marker()) throw_error("it is truncated: the tar archive has no end");
  });
}

}  // namespace anyccl::release::artifact
