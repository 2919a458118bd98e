#include "poplar/engine/Print.hpp"

#include "lib/support/Types.hpp"

#include <fmt/core.h>

#include <cmath>

namespace quadrel::detail {
namespace {

using FloatFormat = PrintTensorFmt::FloatFormat;

class Printer {
public:
  Printer(const Array &array, const mapped::PrintFormat &format)
      : array_(array), format_(format), strides_(rowMajorStrides(array.shape())),
        style_(format.digits == 0 ? FloatFormat::None : format.floatFormat) {
    Axes shown{0};
    for (size_t axis = 0; axis < strides_.size(); ++axis) {
      Axes inner;
      for (const int64_t base : shown)
        for (const int64_t index : indicesOf(axis))
          if (index != gap)
            inner.push_back(base + (index * strides_[axis]));
      shown = std::move(inner);
    }
    chooseStyle(shown);
    for (size_t i = 0; style_ != FloatFormat::None && i < shown.size(); ++i)
      width_ = std::max(width_, element(shown[i]).size());
  }

  std::string print(std::string title) {
    text_ = std::move(title);
    block(0, 0);
    return text_ + "\n";
  }

private:
  static constexpr int64_t gap = -1;

  Axes indicesOf(size_t axis) const {
    const int64_t size = array_.shape()[axis];
    const int64_t edge = format_.edgeItems;
    const bool isCut = format_.summariseThreshold != 0 &&
                       array_.size() > format_.summariseThreshold && size > 2 * edge;
    Axes indices;
    for (int64_t index = 0; index < size; ++index) {
      indices.push_back(isCut && index == edge ? gap : index);
      if (indices.back() == gap)
        index = size - edge - 1;
    }
    return indices;
  }

  void chooseStyle(const Axes &shown) {
    double most = 0;
    double least = HUGE_VAL;
    for (const int64_t index : shown)
      if (const double size = std::abs(Scalar::at(array_, index).real());
          std::isfinite(size) && size > 0) {
        most = std::max(most, size);
        least = std::min(least, size);
      }
    const int digits = static_cast<int>(std::min(format_.digits, 100U));
    const int whole = most < 10 ? 1 : static_cast<int>(std::log10(most)) + 1;
    if (style_ == FloatFormat::Auto)
      style_ = whole > digits || least < 1e-4 ? FloatFormat::Scientific : FloatFormat::Fixed;
    decimals_ = std::max(digits - (style_ == FloatFormat::Fixed ? whole : 1), 0);
  }

  std::string element(int64_t index) const {
    const Scalar value = Scalar::at(array_, index);
    if (value.type == DType::Bool)
      return value.bits != 0 ? "true" : "false";
    if (!isFloat(value.type))
      return value.type == DType::U64 ? std::to_string(value.bits)
                                      : std::to_string(value.integer());
    if (style_ == FloatFormat::None)
      return fmt::format("{:g}", value.real());
    return style_ == FloatFormat::Fixed ? fmt::format("{:.{}f}", value.real(), decimals_)
                                        : fmt::format("{:.{}e}", value.real(), decimals_);
  }

  void newLine(size_t indent) {
    text_ += '\n';
    lineStart_ = text_.size();
    text_.append(indent, ' ');
  }

  void block(size_t axis, int64_t base) {
    if (axis == strides_.size()) {
      text_ += fmt::format("{:>{}}", element(base), width_);
      return;
    }
    const bool isRow = axis + 1 == strides_.size();
    const Axes indices = indicesOf(axis);
    text_ += format_.openBracket;
    for (size_t i = 0; i < indices.size(); ++i) {
      const bool isFull = format_.maxLineWidth != 0 &&
                          text_.size() - lineStart_ + width_ + 2 > format_.maxLineWidth;
      const bool breaks = !isRow || (i > 0 && isFull);
      if (i > 0 && (!breaks || format_.separator != ' '))
        text_ += format_.separator;
      if (breaks)
        newLine(axis + 1);
      if (indices[i] == gap)
        text_ += "...";
      else
        block(axis + 1, base + (indices[i] * strides_[axis]));
    }
    if (!isRow)
      newLine(axis);
    text_ += format_.closeBracket;
  }

  const Array &array_;
  const mapped::PrintFormat &format_;
  Shape strides_;
  FloatFormat style_;
  int decimals_ = 0;
  size_t width_ = 1;
  std::string text_;
  size_t lineStart_ = 0;
};

} // namespace

std::string tensorText(const std::string &title, const Array &array,
                       const mapped::PrintFormat &format) {
  return Printer(array, format).print(title.empty() ? "" : title + ": ");
}

} // namespace quadrel::detail
