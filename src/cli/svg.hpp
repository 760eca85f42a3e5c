// The SVG elements that charts are made of.
#pragma once

#include <array>
#include <cmath>
#include <string>

namespace anyccl::cli::svg {

// Okabe and Ito's colours, which stay apart for colour-blind readers.
inline constexpr std::array<const char*, 7> kColors = {"#0072b2", "#d55e00", "#009e73", "#cc79a7",
                                                       "#e69f00", "#56b4e9", "#000000"};

// The values are in the units in which the ticks are evenly spaced, so on a logarithmic axis they are logarithms.
struct Axis {
  // Returns an axis with round ticks that includes both values.
  static Axis around(double low, double high);

  double fraction(double value) const { return (value - low) / (high - low); }
  int steps() const { return static_cast<int>(std::floor((high - low) / step + 1e-6)); }

  double low;
  double high;
  double step;
};

std::string document(double width, double height, std::string_view title, const std::string& body);
std::string label(double x, double y, const char* anchor, std::string_view text, const char* style = "");
std::string line(double x1, double y1, double x2, double y2, const std::string& style = R"(stroke="#ddd")");
std::string dot(double x, double y, const char* color, double opacity = 1);

}  // namespace anyccl::cli::svg
