// What the attention operators share. Heads are laid out as [batch, position, head, feature].
#pragma once

#include "lib/ir/Math.hpp"
#include "onnx-import/Syntax.hpp"
#include "onnx-import/growth/OpenTensors.hpp"

#include <array>

namespace quadrel::importer {

/// From [batch, position, head * feature].
Value splitHeads(Value x, int64_t heads);
Value mergeHeads(Value x);
/// Between the layout above and that of a cache, [batch, head, position, feature].
inline Value swapHeads(Value x) { return ir::transpose(x, {0, 2, 1, 3}); }
/// `heads` in the layout of a cache. They come from `source`, whose last axis but one is of
/// positions, and may be open.
Tensor asCache(Value heads, const Tensor &source);

/// softmax(hide(cap(scale * q k)) + bias) v.
struct Heads {
  Value q;
  Value k;
  Value v;
  /// 0 stands for 1 / sqrt(features).
  double scale = 0;
  /// If positive, scores become softcap * tanh(score / softcap).
  double softcap = 0;
  /// These broadcast to [batch, head, query, key].
  std::optional<Value> bias;
  std::optional<Value> mask;
  /// As in ir::Attention.
  bool causal = false;
  bool zeroMaskedRows = false;
  /// Set if the axis of keys is open: its size, and the lengths of ir::Attention.
  std::optional<Affine> openKeys;
  std::optional<Value> keyLengths;

  /// Takes `k` and `v` from tensors in the layout of a cache, whose positions may be open.
  void readCache(Lengths &lengths, const Tensor &keys, const Tensor &values);
  Affine keyCount() const { return openKeys.value_or(k.shape()[1]); }
  /// The value of a bias or a mask, once its last axis is seen to fit the keys at every length.
  Value overKeys(Lengths &lengths, const Tensor &x) const;

  /// i64 positions that broadcast like the bias.
  Value queryPositions() const;
  Value keyPositions() const;

  void addBias(Value addend);
  /// Adds `penalty` to the scores where `visible` is false.
  void penaliseUnless(Value visible, double penalty);
  void hideUnless(Value visible);
  /// Query s sees the keys up to s + offset.
  void hideFuture(Lengths &lengths, Affine offset);

  struct Stages {
    /// [batch, head, query, key]: scaled, capped, biased, and after the softmax.
    std::array<Value, 4> scores;
    Value output;
  };
  /// Spells the steps out, for a model that asks for one of them.
  Stages inStages() const;
  /// One composite, if it can be.
  Value output() const;
};

} // namespace quadrel::importer
