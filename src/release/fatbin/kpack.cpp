#include "release/fatbin/kpack.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

namespace anyccl::release::fatbin {
namespace {

using Json = nlohmann::json;

constexpr uint32_t kVersion = 1;
constexpr uint64_t kHeaderBytes = 64;
constexpr uint64_t kTocOffsetField = 8;
constexpr const char* kZstdScheme = "zstd-per-kernel";
// ROCm's runtime accepts no more than this.
constexpr uint64_t kMostFrames = uint64_t{1} << 20;
constexpr uint64_t kLargestZstdRegion = uint64_t{4} << 30;

// Checks the nesting depth before parsing, because nlohmann-json's MessagePack reader recurses without a limit.
struct DepthLimit : nlohmann::json_sax<Json> {
  bool null() override { return true; }
  bool boolean(bool /*value*/) override { return true; }
  bool number_integer(number_integer_t /*value*/) override { return true; }
  bool number_unsigned(number_unsigned_t /*value*/) override { return true; }
  bool number_float(number_float_t /*value*/, const string_t& /*text*/) override { return true; }
  bool string(string_t& /*value*/) override { return true; }
  bool binary(binary_t& /*value*/) override { return true; }
  bool key(string_t& /*value*/) override { return true; }
  bool start_object(size_t /*size*/) override { return ++depth < 32; }
  bool start_array(size_t /*size*/) override { return ++depth < 32; }
  bool end_object() override { return --depth >= 0; }
  bool end_array() override { return --depth >= 0; }
  bool parse_error(size_t /*at*/, const std::string& /*token*/, const Json::exception& /*error*/) override {
    return false;
  }

  int depth = 0;
};

template <class Use>
void with_message_pack(Bytes bytes, const char* what, Use use) {
  DepthLimit limit;
  if (!Json::sax_parse(bytes, &limit, Json::input_format_t::msgpack, false))
    throw_error("truncated or corrupt: ", what, " is not valid MessagePack");
  try {
    use(Json::from_msgpack(bytes, false));
  } catch (const Json::exception& error) {
    throw_error("corrupt: in ", what, ": ", error.what());
  }
}

uint64_t number(const Json& object, const char* key) {
  if (!object.at(key).is_number_integer()) throw_error("corrupt: `", key, "` in its table of contents is no number");
  return object.at(key).get<uint64_t>();
}

std::string message_pack(const Json& value) {
  std::string bytes;
  Json::to_msgpack(value, bytes);
  return bytes;
}

std::vector<Bytes> read_frames(Bytes region) {
  std::vector<Bytes> frames;
  uint64_t at = sizeof(uint32_t);
  for (auto count = read<uint32_t>(region, 0, "the count of frames"); count > 0; --count) {
    frames.push_back(slice(region, at + sizeof(uint32_t), read<uint32_t>(region, at, "a frame"), "a frame"));
    at += sizeof(uint32_t) + frames.back().size();
  }
  return frames;
}

}  // namespace

Kpack::Kpack(Bytes file) {
  if (const auto version = read<uint32_t>(file, 4, "the header"); version != kVersion)
    throw_error("this .kpack has version ", version, "; expected ", kVersion);
  const auto toc_offset = read<uint64_t>(file, kTocOffsetField, "the header");
  slice(file, toc_offset, 1, "the table of contents");
  with_message_pack(file.substr(toc_offset), "its table of contents", [&](const Json& toc) {
    const auto scheme = toc.value("compression_scheme", "none");
    if (scheme == kZstdScheme) {
      scheme_ = KpackScheme::zstd;
      blobs_ = read_frames(slice(file, number(toc, "zstd_offset"), number(toc, "zstd_size"), "the compressed code"));
    } else if (scheme == "none") {
      for (const Json& blob : toc.at("blobs"))
        blobs_.push_back(slice(file, number(blob, "offset"), number(blob, "size"), "a code object"));
    } else {
      throw_error("this .kpack has the unknown compression scheme '", scheme, "'");
    }
    architectures_ = toc.at("gfx_arches").get<std::vector<std::string>>();
    for (const auto& [key, codes] : toc.at("toc").items()) {
      for (const auto& [architecture, entry] : codes.items()) {
        const uint64_t ordinal = number(entry, "ordinal");
        if (ordinal >= blobs_.size()) throw_error("corrupt: ", key, " refers to a code object that is not there");
        contents_[key].push_back(
            {architecture == "amdgcnspirv" ? CodeKind::spirv : CodeKind::hsaco, architecture, ordinal,
             entry.contains("original_size") ? number(entry, "original_size") : blobs_[ordinal].size()});
      }
    }
  });
}

const Code* Kpack::find(const std::string& key, const std::string& architecture) const {
  const auto entry = contents_.find(key);
  if (entry == contents_.end()) return nullptr;
  const auto code = std::ranges::find(entry->second, architecture, &Code::architecture);
  return code != entry->second.end() ? &*code : nullptr;
}

KpackWriter::KpackWriter(const std::string& path, std::string group, std::string architecture, KpackScheme scheme)
    : file_(path), group_(std::move(group)), architecture_(std::move(architecture)), scheme_(scheme) {
  std::string header = "KPAK" + bytes_of(kVersion);
  header.resize(kHeaderBytes + (scheme == KpackScheme::zstd ? sizeof(uint32_t) : 0));
  file_.append(header);
}

void KpackWriter::add(const std::string& key, const std::string& prefix, uint64_t original_size,
                      const std::function<void(const Sink&)>& write) {
  if (scheme_ == KpackScheme::zstd) file_.append(bytes_of(uint32_t{0}));
  const uint64_t offset = file_.size();
  write([&](Bytes piece) { file_.append(piece); });
  entries_.push_back({key, prefix, original_size, offset, file_.size() - offset});
  if (scheme_ != KpackScheme::zstd) return;
  if (entries_.size() > kMostFrames || file_.size() - kHeaderBytes > kLargestZstdRegion)
    throw_error("the code for ", architecture_,
                " is more than ROCm's runtime takes from a compressed .kpack; use --compression none");
  file_.overwrite(offset - sizeof(uint32_t), bytes_of(static_cast<uint32_t>(entries_.back().size)));
}

void KpackWriter::finish() {
  Json toc = {{"format_version", kVersion},
              {"group_name", group_},
              {"gfx_arch_family", architecture_},
              {"gfx_arches", Json::array({architecture_})},
              {"compression_scheme", scheme_ == KpackScheme::zstd ? kZstdScheme : "none"}};
  for (size_t ordinal = 0; ordinal < entries_.size(); ++ordinal) {
    const Entry& entry = entries_[ordinal];
    toc["toc"][entry.key][architecture_] = {{"type", "hsaco"},
                                            {"ordinal", ordinal},
                                            {"original_size", entry.original_size},
                                            {"metadata", {{"target", architecture_}, {"source_prefix", entry.prefix}}}};
    if (scheme_ == KpackScheme::none) toc["blobs"].push_back({{"offset", entry.offset}, {"size", entry.size}});
  }
  if (scheme_ == KpackScheme::zstd) {
    toc["zstd_offset"] = kHeaderBytes;
    toc["zstd_size"] = file_.size() - kHeaderBytes;
    file_.overwrite(kHeaderBytes, bytes_of(static_cast<uint32_t>(entries_.size())));
  }
  file_.overwrite(kTocOffsetField, bytes_of(file_.size()));
  file_.append(message_pack(toc));
  file_.commit();
}

Marker Marker::decode(Bytes bytes) {
  Marker marker;
  with_message_pack(bytes, "its kpack marker", [&](const Json& value) {
    marker = {value.at("kpack_search_paths").get<std::vector<std::string>>(),
              value.at("kernel_name").get<std::string>()};
  });
  return marker;
}

std::string Marker::encode() const {
  return message_pack({{"kpack_search_paths", search_paths}, {"kernel_name", kernel_name}});
}

}  // namespace anyccl::release::fatbin
