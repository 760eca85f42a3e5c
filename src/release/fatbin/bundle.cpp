#include "release/fatbin/bundle.hpp"

#include <openssl/evp.h>
#include <zstd.h>

#include <algorithm>
#include <array>

#include "base/align.hpp"

namespace anyccl::release::fatbin {
namespace {

constexpr std::string_view kCompressedMagic = "CCOB";
constexpr uint64_t kMostEntries = 1024;
constexpr uint64_t kLongestId = 256;
constexpr uint64_t kLargestBundle = uint64_t{64} << 30;
constexpr uint64_t kPayloadAlignment = 4096;
constexpr size_t kHashBytes = 8;

struct Compressed {
  uint16_t version;
  Codec codec;
  uint64_t raw_size;
  Bytes hash;
  Bytes stream;  // Version 1 records no size, so there this is everything after the header.
};

Compressed read_compressed(Bytes bytes) {
  constexpr const char* kWhat = "a compressed bundle";
  const auto version = read<uint16_t>(bytes, 4, kWhat);
  const auto method = read<uint16_t>(bytes, 6, kWhat);
  if (version < 1 || version > 3) throw_error("a compressed bundle has version ", version, "; expected 1, 2 or 3");
  if (method > 1) throw_error("a compressed bundle has the unknown method ", method);
  uint64_t at = 8;
  const auto next_size = [&]() -> uint64_t {
    at += version == 3 ? 8 : 4;
    return version == 3 ? read<uint64_t>(bytes, at - 8, kWhat) : read<uint32_t>(bytes, at - 4, kWhat);
  };
  const Bytes whole = version == 1 ? bytes : slice(bytes, 0, next_size(), kWhat);
  const uint64_t raw_size = next_size();
  const Bytes hash = slice(whole, at, kHashBytes, kWhat);
  const Compressed result{version, method == 0 ? Codec::zlib : Codec::zstd, raw_size, hash,
                          whole.substr(at + kHashBytes)};

  // The factors are the highest compression ratios that zlib and zstd can reach.
  const uint64_t possible = result.stream.size() * (result.codec == Codec::zlib ? 1032 : 32768);
  const uint64_t recorded = result.codec == Codec::zstd
                                ? ZSTD_getFrameContentSize(result.stream.data(), result.stream.size())
                                : ZSTD_CONTENTSIZE_UNKNOWN;
  if (recorded == ZSTD_CONTENTSIZE_ERROR) throw_error("corrupt: a compressed bundle holds no zstd frame");
  if (raw_size > std::min(possible, kLargestBundle) || (recorded != ZSTD_CONTENTSIZE_UNKNOWN && recorded != raw_size))
    throw_error("corrupt: a compressed bundle claims to expand to ", raw_size, " bytes, which its data cannot");
  return result;
}

uint64_t stream_size(const Compressed& bundle) {
  if (bundle.version != 1) return bundle.stream.size();
  if (bundle.codec == Codec::zstd) {
    const size_t size = ZSTD_findFrameCompressedSize(bundle.stream.data(), bundle.stream.size());
    if (ZSTD_isError(size) != 0) throw_error("truncated or corrupt: a compressed bundle has no end");
    return size;
  }
  Decompressor decompressor(bundle.codec, bundle.stream);
  decompressor.take(bundle.raw_size, nullptr);
  if (!decompressor.next(1).empty()) throw_error("corrupt: a compressed bundle expands to more than it claims");
  return decompressor.consumed();
}

struct BundleEntry {
  std::string id;
  uint64_t offset;
  uint64_t size;
};

struct BundleTable {
  std::vector<BundleEntry> entries;  // Sorted by offset.
  uint64_t end = 0;                  // The end of the whole bundle.
};

BundleTable read_table(const Unit& unit) {
  const uint64_t limit = unit.format == UnitFormat::bundle ? unit.bytes.size() : read_compressed(unit.bytes).raw_size;
  BundleReader reader(unit);
  BundleTable table;
  const auto next = [&](uint64_t size) {
    std::string bytes;
    reader.read(table.end, size, [&](Bytes piece) { bytes += piece; });
    table.end += size;
    return bytes;
  };
  const auto next_number = [&] { return read<uint64_t>(next(8), 0, "a bundle"); };
  if (next(kBundleMagic.size()) != kBundleMagic) throw_error("corrupt: a compressed bundle holds no bundle");
  const uint64_t count = next_number();
  if (count > kMostEntries) throw_error("corrupt: a bundle claims ", count, " entries");
  for (uint64_t i = 0; i < count; ++i) {
    const uint64_t offset = next_number();
    const uint64_t size = next_number();
    const uint64_t id_size = next_number();
    if (id_size > kLongestId) throw_error("corrupt: a bundle's entry has an id of ", id_size, " bytes");
    table.entries.push_back({next(id_size), offset, size});
  }
  std::ranges::sort(table.entries, {},
                    [](const BundleEntry& entry) { return std::tie(entry.offset, entry.size, entry.id); });
  for (const BundleEntry& entry : table.entries) {
    if (entry.size == 0) continue;
    if (entry.offset > limit || entry.size > limit - entry.offset)
      throw_error("truncated or corrupt: the bundle's entry ", entry.id, " reaches beyond its ", limit, " bytes");
    if (entry.offset < table.end) throw_error("corrupt: the bundle's entry ", entry.id, " overlaps another");
    table.end = entry.offset + entry.size;
  }
  return table;
}

// Writes a plain bundle that has some of the entries of another bundle.
class BundleWriter {
 public:
  BundleWriter(const Unit& unit, const KeepMask& kept) : unit_(unit) {
    size_t code = 0;
    for (BundleEntry& entry : read_table(unit).entries) {
      const bool is_code = entry.size != 0 && code_for_id(entry.id);
      if (is_code && !kept[code++]) continue;
      size_ += 3 * sizeof(uint64_t) + entry.id.size();
      entries_.push_back(std::move(entry));
    }
    header_ = std::string(kBundleMagic) + bytes_of(uint64_t{entries_.size()});
    size_ += header_.size();
    for (const BundleEntry& entry : entries_) {
      // Each entry keeps the alignment that it had, because the runtime uses code objects in place.
      const uint64_t offset = entry.size != 0 ? base::round_up(size_, alignment_of(entry)) : size_;
      header_ += bytes_of(offset) + bytes_of(entry.size) + bytes_of(uint64_t{entry.id.size()}) + entry.id;
      size_ = offset + entry.size;
    }
  }

  uint64_t size() const { return size_; }

  // Passes headers and padding to `own`, and code to `payload`. If the original is a plain bundle, the pieces of code
  // are views of it, and stay valid after the call.
  void write(const Sink& own, const Sink& payload) const {
    // Check the old hash, because otherwise the new one would make damaged data look intact.
    BundleReader reader(unit_, BundleReader::Hash::checked);
    own(header_);
    uint64_t written = header_.size();
    for (const BundleEntry& entry : entries_) {
      if (entry.size == 0) continue;
      const uint64_t offset = base::round_up(written, alignment_of(entry));
      ByteRope::write_zeros(offset - written, own);
      reader.read(entry.offset, entry.size, payload);
      written = offset + entry.size;
    }
    reader.finish();
  }

 private:
  static uint64_t alignment_of(const BundleEntry& entry) {
    return uint64_t{1} << std::countr_zero(entry.offset | kPayloadAlignment);
  }

  const Unit& unit_;
  std::vector<BundleEntry> entries_;
  std::string header_;
  uint64_t size_ = 0;
};

// The bundle keeps its version, because an older runtime cannot read a newer one.
ByteRope compress(const BundleWriter& bundle, uint16_t version) {
  std::string stream;
  Digest hash(Digest::Kind::md5);
  Compressor compressor(bundle.size(), [&](Bytes piece) { stream += piece; }, true);
  const Sink sink = [&](Bytes piece) {
    hash.add(piece);
    compressor.add(piece);
  };
  bundle.write(sink, sink);
  const auto field = [&](uint64_t size) { return bytes_of(size).substr(0, version == 3 ? 8 : 4); };
  const std::string start = std::string(kCompressedMagic) + bytes_of(version) + bytes_of(uint16_t{1});
  const std::string end = field(bundle.size()) + hash.bytes().substr(0, kHashBytes);
  const uint64_t total = start.size() + field(0).size() + end.size() + stream.size();
  ByteRope result(start + (version == 1 ? "" : field(total)) + end);
  result.add_own(std::move(stream));
  return result;
}

}  // namespace

bool is_bundle(Bytes bytes) { return bytes.starts_with(kBundleMagic) || bytes.starts_with(kCompressedMagic); }

std::optional<Code> code_for_id(std::string_view id) {
  if (id.starts_with("host")) return std::nullopt;
  // Old compilers put one dash before the architecture, and not two.
  size_t start = id.rfind("--") != id.npos ? id.rfind("--") + 2 : std::min(id.find("gfx"), id.find("sm_"));
  if (start >= id.size()) start = id.find('-') + 1;
  const std::string architecture(id.substr(start));
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || std::string_view("_:+-").find(static_cast<char>(c)) != std::string_view::npos;
  };
  // The architecture becomes part of file names, so it must be harmless there.
  if (architecture.empty() || !std::ranges::all_of(architecture, is_plain) || std::ranges::count(architecture, ':') > 4)
    throw_error("corrupt: the bundle's entry '", id, "' names no architecture");
  CodeKind kind = CodeKind::other;
  if (architecture.starts_with("gfx")) kind = CodeKind::hsaco;
  if (architecture.starts_with("sm_")) kind = CodeKind::cubin;
  if (architecture == "amdgcnspirv") kind = CodeKind::spirv;
  return Code{kind, architecture};
}

Unit read_bundle(Bytes bytes) {
  Unit unit{bytes.starts_with(kBundleMagic) ? UnitFormat::bundle : UnitFormat::compressed_bundle, bytes};
  if (unit.format == UnitFormat::compressed_bundle) {
    const Compressed compressed = read_compressed(bytes);
    unit.bytes =
        bytes.substr(0, static_cast<uint64_t>(compressed.stream.data() - bytes.data()) + stream_size(compressed));
  }
  const BundleTable table = read_table(unit);
  if (unit.format == UnitFormat::bundle) unit.bytes = bytes.substr(0, table.end);
  for (const BundleEntry& entry : table.entries) {
    if (const std::optional<Code> code = entry.size != 0 ? code_for_id(entry.id) : std::nullopt)
      unit.codes.push_back({code->kind, code->architecture, entry.offset, entry.size});
  }
  return unit;
}

ByteRope prune_bundle(const Unit& unit, const KeepMask& kept) {
  const BundleWriter bundle(unit, kept);
  if (unit.format == UnitFormat::compressed_bundle) return compress(bundle, read_compressed(unit.bytes).version);
  ByteRope result;
  bundle.write([&](Bytes piece) { result.add_own(std::string(piece)); }, [&](Bytes piece) { result.add_view(piece); });
  return result;
}

BundleReader::BundleReader(const Unit& unit, Hash hash) : bytes_(unit.bytes) {
  if (unit.format != UnitFormat::compressed_bundle) return;
  const Compressed compressed = read_compressed(unit.bytes);
  decompressor_.emplace(compressed.codec, compressed.stream);
  if (hash == Hash::checked) hash_ = std::make_shared<Digest>(Digest::Kind::md5);
}

void BundleReader::read(uint64_t offset, uint64_t size, const Sink& sink) {
  if (!decompressor_) return sink(slice(bytes_, offset, size, "a bundle"));
  expand(offset - decompressor_->produced(), nullptr);
  expand(size, sink);
}

void BundleReader::expand(uint64_t count, const Sink& sink) {
  decompressor_->take(count, [&](Bytes piece) {
    if (hash_) hash_->add(piece);
    if (sink) sink(piece);
  });
}

void BundleReader::finish() {
  if (!hash_) return;
  const Compressed compressed = read_compressed(bytes_);
  expand(compressed.raw_size - decompressor_->produced(), nullptr);
  if (!decompressor_->next(1).empty() || hash_->bytes().substr(0, kHashBytes) != compressed.hash)
    throw_error("corrupt: a compressed bundle's content does not match its hash");
}

}  // namespace anyccl::release::fatbin
