#include "lib/cuda/Preparation.hpp"

namespace quadrel::cuda {

std::vector<uint64_t> Job::arguments(uint64_t scratch, uint64_t weight) const {
  constexpr size_t mostOperands = 4;
  std::vector<uint64_t> words{operation, static_cast<uint64_t>(count)};
  words.insert(words.end(), constants.begin(), constants.end());
  const size_t size = words.size() + (mostOperands * (2 + (2 * JobOperand::mostAxes)));
  for (const JobOperand &operand : operands) {
    words.push_back((operand.isInWeight ? weight : scratch) + operand.offset);
    words.push_back(operand.extents.size());
    for (const Axes *numbers : {&operand.extents, &operand.strides}) {
      words.insert(words.end(), numbers->begin(), numbers->end());
      words.resize(words.size() + JobOperand::mostAxes - numbers->size());
    }
  }
  words.resize(size);
  return words;
}

} // namespace quadrel::cuda
