#include "poplar/engine/Chip.hpp"
#include "simulator/RemoteMemory.hpp"
#include "simulator/Simulator.hpp"
#include "simulator/VertexRunner.hpp"

namespace quadrel::mapped {
namespace {

class SimulatedChip final : public Chip {
public:
  SimulatedChip(std::shared_ptr<const tile::Program> program, const simulator::Options &options)
      : simulator_(std::move(program), options) {}

  void begin(size_t entry) override { simulator_.begin({}, entry); }
  const tile::Step *advance() override { return simulator_.advance(); }
  Axes trips() const override { return simulator_.trips(); }
  const tile::Clock &clock() const override { return simulator_.clock(); }

  void write(const tile::ListedExchange &exchange, const std::byte *from) override {
    simulator_.move(exchange, const_cast<std::byte *>(from));
  }
  void read(const tile::ListedExchange &exchange, std::byte *to) override {
    simulator_.move(exchange, to);
  }
  void wait() override {}
  void setTraps(tile::Traps traps) override { simulator_.vertices().traps = traps; }

  Bytes send(const tile::Move &move) override {
    return move.listed ? Chip::send(move) : simulator_.remotes().take(move.remote);
  }
  void receive(const tile::Move &move, Bytes message) override {
    if (move.listed)
      Chip::receive(move, std::move(message));
    else
      simulator_.remotes().receive(move, std::move(message));
  }

private:
  simulator::Simulator simulator_;
};

} // namespace

std::unique_ptr<Chip> makeSimulatedChip(const DeviceProgram &program, int64_t chip,
                                        const Cache &cache, bool isChecked) {
  simulator::Options options = isChecked ? simulator::Options::checked() : simulator::Options();
  options.cache = cache;
  return std::make_unique<SimulatedChip>(
      std::shared_ptr<const tile::Program>(program.system, &program.system->chips[chip]), options);
}

} // namespace quadrel::mapped
