#include "cli/svg.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace anyccl::cli::svg {

Axis Axis::around(double low, double high) {
  const double rough = std::max({high - low, std::abs(high) * 1e-4, 1e-9}) / 5;
  const double decade = std::pow(10, std::floor(std::log10(rough)));
  double step = 10 * decade;
  for (const double multiple : {5, 2, 1}) step = multiple * decade >= rough ? multiple * decade : step;
  const double first = std::floor(low / step);
  return {first * step, std::max(std::ceil(high / step), first + 1) * step, step};
}

std::string document(double width, double height, std::string_view title, const std::string& body) {
  return fmt::format(
      "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{0}\" height=\"{1}\" viewBox=\"0 0 {0} {1}\" "
      "font-family=\"sans-serif\" font-size=\"11\">\n<rect width=\"100%\" height=\"100%\" "
      "fill=\"white\"/>\n{2}{3}</svg>\n",
      width, height, label(width / 2, 24, "middle", title, R"( font-size="14")"), body);
}

std::string label(double x, double y, const char* anchor, std::string_view text, const char* style) {
  std::string escaped;
  for (const char c : text) {
    const bool plain = c >= ' ' && c <= '~';  // Other bytes could make the file ill-formed.
    if (c == '<' || c == '>' || c == '&') {
      escaped += fmt::format("&#{};", static_cast<int>(c));
    } else {
      escaped += plain ? c : '?';
    }
  }
  return fmt::format("<text x=\"{:.1f}\" y=\"{:.1f}\" text-anchor=\"{}\"{}>{}</text>\n", x, y, anchor, style, escaped);
}

std::string line(double x1, double y1, double x2, double y2, const std::string& style) {
  return fmt::format("<line x1=\"{:.1f}\" y1=\"{:.1f}\" x2=\"{:.1f}\" y2=\"{:.1f}\" {}/>\n", x1, y1, x2, y2, style);
}

std::string dot(double x, double y, const char* color, double opacity) {
  return fmt::format("<circle cx=\"{:.1f}\" cy=\"{:.1f}\" r=\"3\" fill=\"{}\"{}/>\n", x, y, color,
                     opacity < 1 ? fmt::format(" fill-opacity=\"{}\"", opacity) : "");
}

}  // namespace anyccl::cli::svg
