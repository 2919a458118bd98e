#pragma once

#include "lib/tile/Prices.hpp"
#include "runtime/Transport.hpp"
#include "simulator/Simulator.hpp"

namespace quadrel::simulator {

/// Runs the chips of a system, which share nothing but the messages of their meetings. In a job of
/// several processes each has some of the chips, makes the same calls, and gets all the results.
class SystemSimulator final : public runtime::Executable {
public:
  /// `described` is tile::describe() of the system, and `job` is null for a process that runs
  /// alone. Throws DoesNotFit.
  SystemSimulator(std::shared_ptr<const tile::System> system, Report described,
                  const Options &options = {}, runtime::Transport *job = nullptr);

  void write(size_t input, const Array &array) override;
  void bind(size_t parameter, std::shared_ptr<runtime::Buffer> buffer) override;
  void execute() override;
  Array read(size_t output) override;

  /// Of the last run.
  Report report() const;
  const tile::SystemPrices &prices() const { return prices_; }

private:
  int rankOf(int64_t chip) const;
  const tile::Program &programOf(int64_t chip) const;
  /// By parameter. Empty unless the chip is in one of several replicas.
  std::vector<Portion> portionsOf(int64_t chip) const;
  void meet(const std::map<int64_t, const tile::OffChip *> &meetings);
  /// Gives every rank the bytes that any has set, of an array that began as zeros.
  void merge(Array &array, std::string_view what);
  void sharePrices();

  std::shared_ptr<const tile::System> system_;
  runtime::Transport *job_;
  Report report_;
  /// This process's. The replicas of a step of training follow one another.
  std::map<int64_t, Simulator> chips_;
  tile::SystemPrices prices_;
  Bindings bindings_;
  std::vector<Array> outputs_;
  int64_t merges_ = 0;
};

} // namespace quadrel::simulator
