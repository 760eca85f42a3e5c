// A message is its fields as they lie in memory, each list preceded by its length, and then a checksum. The checksum
// also covers the protocol's version and the kind of message, so a reader that finds it right can trust the rest.
#include "runtime/cross_host/messages.hpp"

#include <algorithm>
#include <cstring>

#include "runtime/node/layout.hpp"

namespace anyccl::runtime::cross_host {
namespace {

enum class MessageKind : uint64_t { report, summary, verdict };

uint64_t checksum_of(std::string_view bytes, MessageKind kind) {
  return base::hash_text(bytes, base::mix(kProtocolVersion, static_cast<uint64_t>(kind)));
}

template <class Value>
concept List = requires(Value list) { list.resize(0); };

class Writer {
 public:
  template <class... Values>
  void operator()(const Values&... values) {
    (write(values), ...);
  }
  std::string finish(MessageKind kind) {
    write(checksum_of(bytes_, kind));
    return std::move(bytes_);
  }

 private:
  template <class Value>
  void write(const Value& value) {
    static_assert(std::has_unique_object_representations_v<Value>);
    bytes_.append(reinterpret_cast<const char*>(&value), sizeof value);
  }
  template <List Items>
  void write(const Items& items) {
    write(uint64_t{items.size()});
    for (const auto& item : items) write(item);
  }
  void write(const std::optional<Failure>& failure) {
    write(failure.has_value());
    if (failure) (*this)(failure->status(), std::string(failure->what()), failure->ranks());
  }

  std::string bytes_;
};

class Reader {
 public:
  // Returns nothing if the checksum is wrong.
  static std::optional<Reader> open(std::string_view bytes, MessageKind kind) {
    uint64_t checksum = 0;
    if (bytes.size() < sizeof checksum) return std::nullopt;
    const std::string_view fields = bytes.substr(0, bytes.size() - sizeof checksum);
    std::memcpy(&checksum, bytes.data() + fields.size(), sizeof checksum);
    return checksum == checksum_of(fields, kind) ? std::optional(Reader(fields)) : std::nullopt;
  }

  template <class... Values>
  void operator()(Values&... values) {
    (read(values), ...);
  }

 private:
  explicit Reader(std::string_view bytes) : rest_(bytes) {}

  template <class Value>
  void read(Value& value) {
    rest_.remove_prefix(rest_.copy(reinterpret_cast<char*>(&value), sizeof value));
  }
  template <List Items>
  void read(Items& items) {
    uint64_t count = 0;
    read(count);
    items.resize(std::min<uint64_t>(count, rest_.size() / sizeof(typename Items::value_type)));
    for (auto& item : items) read(item);
  }
  void read(std::optional<Failure>& failure) {
    bool present = false;
    read(present);
    if (!present) return;
    anyccl_status status = ANYCCL_OK;
    std::string message;
    std::vector<int> ranks;
    (*this)(status, message, ranks);
    failure.emplace(status, message, std::move(ranks));
  }

  std::string_view rest_;
};

template <class Archive, class Report>
void fields_of_report(Archive& archive, Report& report) {
  archive(report.beat, report.name, report.ranks, report.awaited, report.newest, report.agreed, report.differs,
          report.calls, report.arrivals);
}

template <class Archive, class Message>
void fields_of_summary(Archive& archive, Message& summary) {
  archive(summary.beat, summary.judge, summary.is_last, summary.newest, summary.agreed, summary.asked, summary.silent,
          summary.holdup, summary.late);
}

}  // namespace

bool HostReport::is_over() const { return std::ranges::all_of(ranks, &RankReport::is_gone); }

std::string encode(const HostReport& report) {
  Writer writer;
  fields_of_report(writer, report);
  return writer.finish(MessageKind::report);
}

std::string encode(const Summary& summary) {
  Writer writer;
  fields_of_summary(writer, summary);
  return writer.finish(MessageKind::summary);
}

std::string encode(const Failure& verdict) {
  Writer writer;
  writer(std::optional(verdict));
  return writer.finish(MessageKind::verdict);
}

std::optional<HostReport> decode_report(std::string_view bytes) {
  HostReport report;
  if (std::optional<Reader> reader = Reader::open(bytes, MessageKind::report)) fields_of_report(*reader, report);
  return report.ranks.empty() ? std::nullopt : std::optional(std::move(report));
}

std::optional<Summary> decode_summary(std::string_view bytes) {
  std::optional<Reader> reader = Reader::open(bytes, MessageKind::summary);
  if (!reader) return std::nullopt;
  Summary summary;
  fields_of_summary(*reader, summary);
  return summary;
}

std::optional<Failure> decode_verdict(std::string_view bytes) {
  std::optional<Failure> verdict;
  if (std::optional<Reader> reader = Reader::open(bytes, MessageKind::verdict)) (*reader)(verdict);
  return verdict;
}

}  // namespace anyccl::runtime::cross_host
