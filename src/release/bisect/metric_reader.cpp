#include "release/bisect/metric_reader.hpp"

#include <algorithm>
#include <cmath>
#include <vector>

#include "base/text.hpp"
#include "release/support/error.hpp"

namespace anyccl::release::bisect {
namespace {

using base::concat;

Regex metric_pattern(const std::string& metric) {
  const Names keys_of_bench = {"time_us", "algbw", "busbw"};
  Regex pattern = Regex::by_lines(has(keys_of_bench, metric) ? concat('"', metric, R"(":\s*([-+.\deE]+))") : metric);
  if (pattern.groups() == 0) {
    throw_error("--metric needs a group around the number, as in 'took ([0-9.]+)'; for anyccl bench --json, give ",
                base::join(keys_of_bench, ", "));
  }
  return pattern;
}

// Parses a number that may have commas between its thousands and a full stop after it.
std::optional<double> number_in(std::string text) {
  static const Regex grouped(R"(^\s*[-+]?\d{1,3}(?:,\d{3})+(?:\.\d*)?\s*$)");
  if (grouped.is_found_in(text)) std::erase(text, ',');
  if (text.starts_with('+')) text.erase(0, 1);
  if (text.ends_with('.')) text.pop_back();
  const std::optional<double> number = base::parse_number<double>(text);
  return number && std::isfinite(*number) ? number : std::nullopt;
}

// Returns the longest number in the output that contains the capture, or else the capture. A hyphen after a word is no
// sign, and commas belong to a number only if they mark its thousands.
std::string_view whole_number_around(std::string_view capture, std::string_view output) {
  constexpr size_t kReach = 64;
  static const Regex number(R"(((?:\B-)?(?:\d{1,3}(?:,\d{3})+\b|\d+)(?:\.\d+)?(?:[eE][-+]?\d+)?))");
  const auto start = static_cast<size_t>(capture.data() - output.data());
  const size_t before = std::min(start, kReach);
  for (const std::string_view found :
       number.captured_parts_of(output.substr(start - before, before + capture.size() + kReach))) {
    if (found.data() <= capture.data() && found.data() + found.size() >= capture.data() + capture.size()) return found;
  }
  return capture;
}

// The mean of the rows of a table is geometric, so that each row has the same weight whatever its size. With negative
// values it is arithmetic.
double mean_of(std::vector<double> values) {
  if (values.size() == 1) return values[0];
  const bool is_geometric = std::ranges::min(values) >= 0 && std::ranges::max(values) > 0;
  // Zeros are left out of the geometric mean, so that a row that is always zero does not hide the others. The mean is
  // then scaled by the share of rows that remain, so that a row that falls to zero still shows.
  const auto rows = static_cast<double>(values.size());
  if (is_geometric) std::erase(values, 0.0);
  double mean = 0;
  for (const double value : values)
    mean += (is_geometric ? std::log(value) : value) / static_cast<double>(values.size());
  return is_geometric ? std::exp(mean) * (static_cast<double>(values.size()) / rows) : mean;
}

}  // namespace

MetricReader::MetricReader(const std::string& metric) : pattern_(metric_pattern(metric)) {}

Reading MetricReader::read(std::string_view output) const {
  constexpr size_t kMostQuoted = 60;
  Reading reading;
  std::vector<double> values;
  for (const std::string_view capture : pattern_.captured_parts_of(output)) {
    const std::optional<double> value = number_in(std::string(capture));
    if (value) values.push_back(*value);
    if (!reading.warning.empty()) continue;
    if (!value) {
      reading.warning = concat("--metric captures '", capture.substr(0, kMostQuoted),
                               "', which is not a finite number and is left out");
    } else if (const std::string_view whole = whole_number_around(base::trim(capture), output);
               number_in(std::string(whole)) != value) {
      reading.warning = concat("--metric captures '", capture, "', which is only part of the number ", whole);
    }
  }
  if (!values.empty()) reading.value = mean_of(values);
  return reading;
}

}  // namespace anyccl::release::bisect
