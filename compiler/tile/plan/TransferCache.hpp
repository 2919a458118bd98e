#pragma once

#include "compiler/tile/plan/Transfers.hpp"
#include "quadrel/Target.hpp"

#include <unordered_map>

namespace quadrel::compiler {

/// What pricing a transfer takes.
struct TransferSketch {
  bool isIdentity = false;
  tile::Shuffle shuffle = tile::Shuffle::None;
  tile::Share busiestSender;
  tile::Share busiestReceiver;
};

/// Builds each transfer once, so that equal transfers have one address.
class TransferCache {
public:
  explicit TransferCache(const Target &target) : wordBytes_(target.exchangeWordBytes) {}

  std::shared_ptr<const tile::Transfer> get(tile::Layout destination, const View &view,
                                            tile::Layout source, int64_t elementBytes);

  /// Most transfers that are priced are never used, so only their sketches are kept.
  TransferSketch sketch(tile::Layout destination, const View &view, tile::Layout source,
                        int64_t elementBytes);

private:
  struct Entry {
    tile::Layout destination;
    View view;
    tile::Layout source;
    int64_t elementBytes = 1;
    std::optional<TransferSketch> sketch;
    std::shared_ptr<const tile::Transfer> transfer;
  };

  tile::Transfer build(const Entry &entry);
  Entry &find(tile::Layout destination, const View &view, tile::Layout source,
              int64_t elementBytes);

  int64_t wordBytes_;
  /// Of all that it has built.
  int64_t runs_ = 0;
  /// By a hash.
  std::unordered_map<uint64_t, std::vector<Entry>> entries_;
};

} // namespace quadrel::compiler
