// Compiled programs as bytes. The encoding follows the C++ types field by field, so it changes
// whenever they do, and only the build that wrote it may read it: buildId() belongs in its key.
//
// A value is made of numbers, enumerations, strings, vectors, arrays, maps, optionals, variants,
// plain structs, targets and functions. What shared pointers share is stored once, and is shared
// again.
#pragma once

#include "lib/ir/Function.hpp"
#include "lib/storage/Fields.hpp"
#include "quadrel/Target.hpp"

#include <bit>
#include <map>
#include <ranges>
#include <typeindex>

namespace quadrel {

using Weights = std::vector<std::shared_ptr<const ir::Weight>>;

/// All that planning can know of a function: it leaves out the bytes of weights that are not small.
struct FunctionOutline {
  std::string bytes;
  /// In an order that functions with equal `bytes` share.
  Weights weights;

  explicit FunctionOutline(const ir::Function &function);
};

class Encoder {
public:
  /// `known` weights are stored as their places in that list.
  explicit Encoder(const Weights &known = {});

  void put(const std::string &text) { putBytes(text); }
  void put(const Target &target);
  void put(const ir::Function &function);
  void put(const ir::Weight &weight);

  template <typename T> void put(const T &value) {
    if constexpr (std::is_floating_point_v<T>) {
      putNumber(std::bit_cast<int64_t>(double{value}));
    } else if constexpr (std::is_integral_v<T> || std::is_enum_v<T>) {
      putNumber(static_cast<int64_t>(value));
    } else if constexpr (isA<std::optional, T>) {
      put(value.has_value());
      if (value)
        put(*value);
    } else if constexpr (isA<std::variant, T>) {
      put(value.index());
      std::visit([this](const auto &held) { this->put(held); }, value);
    } else if constexpr (isA<std::shared_ptr, T>) {
      if (!putReference(value.get(), typeid(typename T::element_type)))
        return;
      if constexpr (std::is_same_v<T, Weights::value_type>)
        met_.push_back(value);
      put(*value);
    } else if constexpr (isA<std::pair, T>) {
      put(value.first);
      put(value.second);
    } else if constexpr (std::ranges::sized_range<T>) {
      put(value.size());
      for (const auto &element : value)
        put(element);
    } else {
      forEachField(value, [this](const auto &field) { this->put(field); });
    }
  }

  std::string take() { return std::move(bytes_); }

private:
  friend FunctionOutline;

  void putNumber(int64_t number);
  void putBytes(std::string_view bytes);
  /// Whether the object is new, and so must follow.
  bool putReference(const void *object, std::type_index type);

  std::string bytes_;
  std::map<std::pair<const void *, std::type_index>, int64_t> references_;
  Weights met_;
  bool isOutline_ = false;
};

/// Throws an InputError for bytes that an Encoder could not have written for the type. It does not
/// look at what they mean: a wrong index is still wrong.
class Decoder {
public:
  explicit Decoder(std::string_view bytes, const Weights &known = {});

  void get(std::string &text) { text = getBytes(); }
  void get(Target &target);
  void get(ir::Function &function);

  template <typename T> void get(T &value) {
    if constexpr (std::is_floating_point_v<T>) {
      value = std::bit_cast<double>(getNumber());
    } else if constexpr (std::is_integral_v<T> || std::is_enum_v<T>) {
      value = static_cast<T>(getNumber());
    } else if constexpr (isA<std::optional, T>) {
      value.reset();
      if (getNumber() != 0)
        get(value.emplace());
    } else if constexpr (isA<std::variant, T>) {
      getAlternative(value, getNumber(), std::make_index_sequence<std::variant_size_v<T>>());
    } else if constexpr (isA<std::shared_ptr, T>) {
      getShared(value);
    } else if constexpr (isA<std::map, T>) {
      value.clear();
      for (size_t count = getCount(); count > 0; --count) {
        typename T::key_type key{};
        get(key);
        get(value[key]);
      }
    } else if constexpr (std::ranges::sized_range<T>) {
      const size_t count = getCount();
      if constexpr (requires { value.resize(count); })
        value.resize(count);
      require(value.size() == count);
      nested([&] {
        for (auto &element : value)
          get(element);
      });
    } else {
      forEachField(value, [this](auto &field) { this->get(field); });
    }
  }

  void requireEnd() const { require(bytes_.empty()); }

private:
  struct Shared {
    std::type_index type;
    /// Null while it is being read.
    std::shared_ptr<const void> object;
  };

  template <typename Variant, size_t... Index>
  void getAlternative(Variant &value, size_t index, std::index_sequence<Index...> /*all*/) {
    require(((index == Index && (get(value.template emplace<Index>()), true)) || ...));
  }

  template <typename T> void getShared(std::shared_ptr<T> &pointer) {
    const size_t index = getNumber();
    if (index != shared_.size()) {
      pointer = std::const_pointer_cast<T>(
          std::static_pointer_cast<const T>(findShared(index, typeid(T))));
      return;
    }
    shared_.push_back({typeid(T), nullptr});
    if constexpr (std::is_same_v<T, const ir::Weight>) {
      pointer = getWeight();
    } else {
      const auto made = std::make_shared<std::remove_const_t<T>>();
      nested([&] { get(*made); });
      pointer = made;
    }
    shared_[index].object = pointer;
  }

  template <typename Read> void nested(const Read &read) {
    constexpr int mostDepth = 256;
    require(++depth_ <= mostDepth);
    read();
    --depth_;
  }

  static void require(bool holds);
  int64_t getNumber();
  size_t getCount();
  std::string_view getBytes();
  std::shared_ptr<const ir::Weight> getWeight();
  std::shared_ptr<const void> findShared(size_t index, std::type_index type) const;

  std::string_view bytes_;
  /// Each element takes a byte at least, which bounds the memory that damage can ask for.
  size_t elementsLeft_;
  int depth_ = 0;
  /// The first stands for null.
  std::vector<Shared> shared_{{typeid(void), nullptr}};
};

template <typename T> std::string encode(const T &value, const Weights &known = {}) {
  Encoder encoder(known);
  encoder.put(value);
  return encoder.take();
}

template <typename T> T decode(std::string_view bytes, const Weights &known = {}) {
  Decoder decoder(bytes, known);
  T value{};
  decoder.get(value);
  decoder.requireEnd();
  return value;
}

} // namespace quadrel
