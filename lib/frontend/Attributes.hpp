// The name under which a file holds each attribute of each primitive. A name never changes, and a
// new attribute's default is what the op meant without it.
#pragma once

#include "lib/ir/Primitives.hpp"

#include <tuple>

namespace quadrel::frontend {

template <typename Kind, typename Type> struct Attribute {
  const char *name;
  Type Kind::*member;
};

/// A tuple of Attributes. A Parameter's index and a Map's kind are its place and its name.
template <typename Kind> inline constexpr auto attributes = std::tuple();

template <>
inline constexpr auto attributes<ir::Constant> =
    std::tuple(Attribute{"weight", &ir::Constant::weight});
template <>
inline constexpr auto attributes<ir::Transpose> =
    std::tuple(Attribute{"permutation", &ir::Transpose::permutation});
template <>
inline constexpr auto attributes<ir::Slice> =
    std::tuple(Attribute{"starts", &ir::Slice::starts}, Attribute{"steps", &ir::Slice::steps});
template <>
inline constexpr auto attributes<ir::Pad> =
    std::tuple(Attribute{"low", &ir::Pad::low}, Attribute{"high", &ir::Pad::high},
               Attribute{"value", &ir::Pad::value});
template <>
inline constexpr auto attributes<ir::Concat> = std::tuple(Attribute{"axis", &ir::Concat::axis});
template <>
inline constexpr auto attributes<ir::Gather> = std::tuple(Attribute{"axis", &ir::Gather::axis});
template <>
inline constexpr auto attributes<ir::Scatter> =
    std::tuple(Attribute{"axis", &ir::Scatter::axis}, Attribute{"combine", &ir::Scatter::combine});
template <>
inline constexpr auto attributes<ir::Reduce> =
    std::tuple(Attribute{"axes", &ir::Reduce::axes}, Attribute{"combine", &ir::Reduce::combine});
template <>
inline constexpr auto attributes<ir::ArgReduce> =
    std::tuple(Attribute{"axis", &ir::ArgReduce::axis},
               Attribute{"combine", &ir::ArgReduce::combine},
               Attribute{"last", &ir::ArgReduce::last});
template <>
inline constexpr auto attributes<ir::Scan> =
    std::tuple(Attribute{"axis", &ir::Scan::axis}, Attribute{"combine", &ir::Scan::combine});
template <>
inline constexpr auto attributes<ir::Sort> =
    std::tuple(Attribute{"axis", &ir::Sort::axis}, Attribute{"descending", &ir::Sort::descending});
template <>
inline constexpr auto attributes<ir::Convolve> = std::tuple(
    Attribute{"window", &ir::Convolve::window}, Attribute{"groups", &ir::Convolve::groups});
template <>
inline constexpr auto attributes<ir::Pool> =
    std::tuple(Attribute{"window", &ir::Pool::window}, Attribute{"combine", &ir::Pool::combine});
template <>
inline constexpr auto attributes<ir::Norm> =
    std::tuple(Attribute{"epsilon", &ir::Norm::epsilon}, Attribute{"centred", &ir::Norm::centred});
template <>
inline constexpr auto attributes<ir::PackedContract> =
    std::tuple(Attribute{"bits", &ir::PackedContract::bits});
template <>
inline constexpr auto attributes<ir::Attention> =
    std::tuple(Attribute{"scale", &ir::Attention::scale},
               Attribute{"causal", &ir::Attention::causal},
               Attribute{"zero_masked_rows", &ir::Attention::zeroMaskedRows},
               Attribute{"zero_nan_rows", &ir::Attention::zeroNaNRows},
               Attribute{"masked", &ir::Attention::masked}, Attribute{"fill", &ir::Attention::fill},
               Attribute{"adds_fill", &ir::Attention::addsFill},
               Attribute{"has_lengths", &ir::Attention::hasLengths});
template <>
inline constexpr auto attributes<ir::Call> = std::tuple(Attribute{"body", &ir::Call::body});
template <>
inline constexpr auto attributes<ir::If> =
    std::tuple(Attribute{"then", &ir::If::thenBody}, Attribute{"else", &ir::If::elseBody});
template <>
inline constexpr auto attributes<ir::While> = std::tuple(
    Attribute{"body", &ir::While::body}, Attribute{"assumed_trips", &ir::While::assumedTrips});

/// Calls `visit(name, value, defaultValue)` for each attribute of an op, which may be const.
/// A gradient has those of its forward op.
template <typename Kind, typename Visit> void forEachAttribute(Kind &op, const Visit &visit) {
  using Plain = std::remove_const_t<Kind>;
  if constexpr (std::is_same_v<Plain, ir::Op>)
    std::visit([&](auto &kind) { forEachAttribute(kind, visit); }, op);
  else if constexpr (ir::isGradient<Plain>)
    forEachAttribute(op.forward, visit);
  else
    std::apply(
        [&](const auto &...each) {
          (visit(each.name, op.*each.member, Plain().*each.member), ...);
        },
        attributes<Plain>);
}

} // namespace quadrel::frontend
