// Converts times between seconds since 1970 and ISO 8601.
#pragma once

#include <array>
#include <ctime>
#include <optional>
#include <string>

namespace anyccl::release {

inline constexpr std::time_t kHour = 3600;
inline constexpr std::time_t kDay = 24 * kHour;

// Returns the time in UTC, such as "2026-01-05T17:00:00Z".
inline std::string date_text(std::time_t moment) {
  std::tm parts{};
  std::array<char, 40> text{};
  gmtime_r(&moment, &parts);
  return {text.data(), std::strftime(text.data(), text.size(), "%Y-%m-%dT%H:%M:%SZ", &parts)};
}

// Parses an ISO 8601 date. The seconds and the time zone may be left out, and a space may stand for the T.
inline std::optional<std::time_t> parse_date(const std::string& text) {
  for (const char* form : {"%Y-%m-%dT%H:%M:%S", "%Y-%m-%d %H:%M:%S", "%Y-%m-%d %H:%M", "%Y-%m-%d"}) {
    std::tm parts{};
    const char* rest = strptime(text.c_str(), form, &parts);
    if (rest == nullptr) continue;
    while (*rest == '.' || (*rest >= '0' && *rest <= '9')) ++rest;
    std::tm zone{};
    strptime(rest, " %z", &zone);
    return timegm(&parts) - zone.tm_gmtoff;
  }
  return std::nullopt;
}

}  // namespace anyccl::release
