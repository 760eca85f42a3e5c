#include "runtime/backends/hybrid/table.hpp"

#include <algorithm>
#include <optional>

#include "runtime/backends/direct/launcher.hpp"
#include "runtime/core/failure.hpp"
#include "runtime/core/tuning_files.hpp"

namespace anyccl::runtime::hybrid {
namespace {

constexpr int kNewestFormat = 2;
constexpr unsigned kClasses = 64;

std::vector<std::string> words_of(std::string line) {
  line.erase(std::min(line.find('#'), line.size()));
  std::ranges::replace_if(line, [](char c) { return c == '\t'; }, ' ');
  std::vector<std::string> words = base::split(base::trim(line), ' ');
  std::erase(words, "");
  return words;
}

template <class Enum, class List, class Name>
std::optional<Enum> named(const List& list, const std::string& word, Name name) {
  const auto found = std::ranges::find(list, base::lower_case(word), name);
  return found != list.end() ? std::optional(static_cast<Enum>(found - list.begin())) : std::nullopt;
}

// Adds the rule to the table, or returns false if the words are not a valid rule.
bool read_rule(const std::vector<std::string>& words, Table& table) {
  if (words.size() != 4 && words.size() != 5) return false;
  const auto kind = named<anyccl_collective>(kCollectives, words[0], &CollectiveTraits::name);
  const auto buffers = named<Buffers>(kBufferNames, words[1], std::identity());
  const auto elements = words.size() == 5 ? named<Elements>(kElementNames, words[4], std::identity()) : Elements::other;
  const std::optional<size_t> from = base::parse_number<size_t>(words[2]);
  const std::optional<size_t> below =
      base::lower_case(words[3]) == "any" ? SIZE_MAX : base::parse_number<size_t>(words[3]);
  if (!kind || direct::is_made_of_messages(*kind) || !buffers || !elements || !from || !below || *from >= *below)
    return false;
  for (const Elements each : {Elements::float32_sum, Elements::float16_sum, Elements::other}) {
    if (words.size() == 4 || each == *elements)
      table.classes(*kind, *buffers, each) |= classes_from(class_of(*from), class_of(*below - 1));
  }
  return true;
}

void read_line(const std::vector<std::string>& words, Table& table) {
  const std::string keyword = base::lower_case(words[0]);
  const std::vector<std::string> rest(words.begin() + 1, words.end());
  if (keyword == "messages" && rest.empty()) {
    table.takes_messages = true;
  } else if (keyword == "settings") {
    table.settings += (table.settings.empty() ? "" : ",") + base::join(rest, "");
    direct::tuning_for(1, 1, table.settings);
  } else if ((keyword == "failed" || keyword == "refused") && !rest.empty()) {
    table.failure = base::printable(base::join(rest, " "));
    table.failure_is_final = keyword == "refused";
  } else if (!read_rule(words, table)) {
    fail(ANYCCL_INVALID_ARGUMENT,
         "expected COLLECTIVE ordinary|symmetric|registered|window FROM_BYTES BELOW_BYTES|any "
         "[float32_sum|float16_sum|other], or a line that begins with settings, messages, failed or refused");
  }
}

std::string rules_for(const std::string& start, uint64_t classes, const std::string& end) {
  std::string text;
  while (classes != 0) {
    const auto first = static_cast<unsigned>(std::countr_zero(classes));
    const unsigned past = first + static_cast<unsigned>(std::countr_one(classes >> first));
    text += base::concat(start, " ", first == 0 ? 0 : uint64_t{1} << first, " ",
                         past == kClasses ? "any" : base::concat(uint64_t{1} << past), end, "\n");
    classes &= ~classes_from(first, past - 1);
  }
  return text;
}

std::string rules_for(const Table& table, anyccl_collective kind, Buffers buffers) {
  const std::string start = base::concat(traits(kind).name, " ", kBufferNames[static_cast<size_t>(buffers)]);
  const auto classes = [&](size_t elements) { return table.classes(kind, buffers, static_cast<Elements>(elements)); };
  if (classes(0) == classes(1) && classes(0) == classes(2)) return rules_for(start, classes(0), "");
  std::string text;
  for (size_t i = 0; i < kElementNames.size(); ++i)
    text += rules_for(start, classes(i), base::concat(" ", kElementNames[i]));
  return text;
}

}  // namespace

Elements elements_of(const Call& call) {
  if (!traits(call.kind).reduces || (call.op != ANYCCL_SUM && call.op != ANYCCL_AVG)) return Elements::other;
  if (call.dtype == ANYCCL_F32) return Elements::float32_sum;
  return call.dtype == ANYCCL_F16 || call.dtype == ANYCCL_BF16 ? Elements::float16_sum : Elements::other;
}

std::string to_text(const Table& table, const std::string& comment) {
  std::string text = base::concat("anyccl-tuning ", kNewestFormat, "\n# ", base::printable(comment), "\n");
  if (!table.failure.empty()) {
    return base::concat(text, table.failure_is_final ? "refused " : "failed ",
                        base::replace_all(base::printable(table.failure), "#", ""), "\n");
  }
  if (!table.settings.empty()) text += "settings " + table.settings + "\n";
  text += "# Where direct is faster: collective, buffers, from bytes, below bytes, and perhaps elements\n";
  for (size_t kind = 0; kind < kCollectives.size(); ++kind) {
    for (size_t buffers = 0; buffers < kBufferNames.size(); ++buffers)
      text += rules_for(table, static_cast<anyccl_collective>(kind), static_cast<Buffers>(buffers));
  }
  return table.takes_messages ? text + "messages\n" : text;
}

Table from_text(std::string_view text, const std::string& path) {
  Table table;
  bool has_heading = false;
  size_t number = 0;
  try {
    for (const std::string& line : lines_of_tuning_file(text)) {
      ++number;
      const std::vector<std::string> words = words_of(line);
      if (words.empty()) continue;
      if (has_heading) {
        read_line(words, table);
        continue;
      }
      if (words.size() != 2 || base::lower_case(words[0]) != "anyccl-tuning") break;
      table.format = base::parse_number<int>(words[1]).value_or(0);
      if (table.format < 1 || table.format > kNewestFormat)
        fail(ANYCCL_INVALID_ARGUMENT, "it has format ", base::printable(words[1]), ", and this anyccl reads 1 to ",
             kNewestFormat);
      has_heading = true;
    }
    if (!has_heading) fail(ANYCCL_INVALID_ARGUMENT, "expected `anyccl-tuning ", kNewestFormat, "` in UTF-8");
  } catch (const Failure& failure) {
    fail(ANYCCL_INVALID_ARGUMENT, path, ":", number, ": ", failure.what(), "; mend or delete the file");
  }
  return table;
}

}  // namespace anyccl::runtime::hybrid
