#include "release/input/toml_table.hpp"

#include <toml++/toml.h>

#include "release/input/text_file.hpp"
#include "release/support/error.hpp"

namespace anyccl::release {
namespace {

constexpr size_t kMostTomlDepth = 32;

// Returns the position after the string that begins at `at`.
size_t end_of_toml_string(std::string_view text, size_t at) {
  const char quote = text[at];
  const std::string end(text.substr(at, 3) == std::string(3, quote) ? 3 : 1, quote);
  for (at += end.size(); at < text.size() && !text.substr(at).starts_with(end); ++at) {
    if (quote == '"' && text[at] == '\\') ++at;
  }
  // A multi-line string may end with quotes of its own.
  return end.size() == 1 ? at + 1 : text.find_first_not_of(quote, at);
}

// Returns the first line with too many parts in a key, or too many open brackets. toml++ sets no limit on the parts,
// and overflows the stack on a key that has many.
std::optional<unsigned> line_nested_too_deeply(std::string_view text) {
  size_t brackets = 0;
  size_t dots = 0;
  for (size_t at = 0; at < text.size();) {
    const char c = text[at];
    if (c == '[' || c == '{') ++brackets;
    if ((c == ']' || c == '}') && brackets != 0) --brackets;
    dots = c == '\n' || c == ',' || c == '=' ? 0 : dots + (c == '.' ? 1 : 0);
    if (brackets > kMostTomlDepth || dots >= kMostTomlDepth)
      return static_cast<unsigned>(std::ranges::count(text.substr(0, at), '\n')) + 1;
    at = c == '#' ? text.find('\n', at) : c == '"' || c == '\'' ? end_of_toml_string(text, at) : at + 1;
  }
  return std::nullopt;
}

}  // namespace

struct TomlTable::Node {
  const toml::node* get(std::string_view key) const { return table != nullptr ? table->get(key) : nullptr; }
  std::shared_ptr<const Node> child(const toml::table* inner, std::string_view key) const {
    return std::make_shared<Node>(
        Node{document, inner, file, path.empty() ? std::string(key) : base::concat(path, ".", key), findings});
  }

  std::shared_ptr<const toml::table> document;
  const toml::table* table;
  std::string file;
  std::string path;
  Findings* findings;
};

TomlTable TomlTable::unreadable(const FileLocation& place, const std::string& why, Findings& findings) {
  findings.push_back({Severity::unusable, place, why});
  return {std::make_shared<Node>(Node{nullptr, nullptr, place.file, "", &findings}), ""};
}

TomlTable TomlTable::read(const std::string& path, Findings& findings) try {
  return parse(read_text_file(path), path, findings);
} catch (const ReleaseError& error) {
  return unreadable({path, 0}, error.what(), findings);
}

TomlTable TomlTable::parse(std::string_view text, const std::string& origin, Findings& findings) try {
  if (const std::optional<unsigned> line = line_nested_too_deeply(text))
    return unreadable({origin, *line},
                      base::concat("this is nested deeper than the limit of ", kMostTomlDepth, " levels"), findings);
  const auto document = std::make_shared<const toml::table>(toml::parse(text));
  return {std::make_shared<Node>(Node{document, document.get(), origin, "", &findings}), ""};
} catch (const toml::parse_error& error) {
  return unreadable({origin, error.source().begin.line}, base::concat("this is not TOML: ", error.description()),
                    findings);
}

Names TomlTable::keys() const {
  if (node_->table == nullptr) return {};
  std::vector<const toml::key*> sorted;
  for (const auto& [key, value] : *node_->table) sorted.push_back(&key);
  std::ranges::stable_sort(sorted, [](auto* a, auto* b) { return a->source().begin < b->source().begin; });
  Names keys;
  for (const toml::key* key : sorted) keys.emplace_back(key->str());
  return keys;
}

bool TomlTable::has(std::string_view key) const { return node_->get(key) != nullptr; }
bool TomlTable::has_table(std::string_view key) const { return has(key) && node_->get(key)->is_table(); }

template <class Value>
std::optional<Value> TomlTable::value(std::string_view key, const char* expected) const {
  if (!has(key)) return std::nullopt;
  if (const auto* found = node_->get(key)->as<Value>()) return found->get();
  report(Severity::unusable, base::concat(key, " must be ", expected), key);
  return std::nullopt;
}

std::optional<std::string> TomlTable::text(std::string_view key) const { return value<std::string>(key, "a string"); }
std::optional<bool> TomlTable::flag(std::string_view key) const { return value<bool>(key, "true or false"); }
std::optional<int64_t> TomlTable::number(std::string_view key) const { return value<int64_t>(key, "a whole number"); }

std::optional<bool> TomlTable::flag_if_so(std::string_view key) const {
  return has(key) && node_->get(key)->is_boolean() ? flag(key) : std::nullopt;
}

Names TomlTable::list(std::string_view key) const {
  if (!has(key)) return {};
  Names items;
  if (const toml::array* array = node_->get(key)->as_array()) {
    for (const toml::node& item : *array) {
      if (item.is_string()) items.push_back(item.as_string()->get());
    }
    if (items.size() == array->size()) return items;
  }
  report(Severity::unusable, base::concat(key, R"( must be a list of strings, such as ["a", "b"])"), key);
  return {};
}

Names TomlTable::text_or_list(std::string_view key) const {
  return has(key) && node_->get(key)->is_string() ? Names{*text(key)} : list(key);
}

TomlTable TomlTable::table(std::string_view key) const {
  if (has(key) && !has_table(key)) report(Severity::unusable, base::concat(key, " must be a table"), key);
  return {node_->child(has(key) ? node_->get(key)->as_table() : nullptr, key), std::string(key)};
}

std::vector<TomlTable> TomlTable::tables() const {
  std::vector<TomlTable> tables;
  for (const std::string& key : keys()) {
    TomlTable inner = table(key);
    if (has_table(key)) tables.push_back(std::move(inner));
  }
  return tables;
}

std::vector<TomlTable> TomlTable::list_of_tables(std::string_view key) const {
  if (!has(key)) return {};
  std::vector<TomlTable> tables;
  if (const toml::array* array = node_->get(key)->as_array()) {
    for (const toml::node& item : *array) {
      if (item.is_table()) tables.push_back({node_->child(item.as_table(), key), std::string(key)});
    }
    if (tables.size() == array->size()) return tables;
  }
  report(Severity::unusable, base::concat(key, " must be a list of tables"), key);
  return {};
}

FileLocation TomlTable::place(std::string_view key, std::string_view item) const {
  const toml::node* found = has(key) ? node_->get(key) : node_->table;
  if (const toml::array* array = found != nullptr ? found->as_array() : nullptr) {
    const auto is_item = [&](const toml::node& node) { return node.is_string() && node.as_string()->get() == item; };
    const auto match = std::find_if(array->begin(), array->end(), is_item);
    if (match != array->end()) found = &*match;
  }
  return {node_->file, found != nullptr ? std::max(found->source().begin.line, 1U) : 1};
}

void TomlTable::report(Severity severity, const std::string& message, std::string_view key,
                       std::string_view item) const {
  if (!node_->document) return;
  node_->findings->push_back(
      {severity, place(key, item), node_->path.empty() ? message : node_->path + ": " + message});
}

void TomlTable::expect_keys(const Names& known, Severity otherwise) const {
  for (const std::string& key : keys()) {
    if (release::has(known, key)) continue;
    const std::string hint = suggest(key, known);
    report(hint.empty() ? otherwise : Severity::error,
           base::concat("unknown key '", key, "'", hint.empty() ? "; the keys are " + base::join(known, ", ") : hint),
           key);
  }
}

void TomlTable::expect_version(int64_t newest) const {
  const int64_t version = number("version").value_or(1);
  if (version > newest) throw_error(node_->file, " has version ", version, ", which needs a newer anyccl");
}

}  // namespace anyccl::release
