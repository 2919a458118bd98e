// Plans the two kernels that kernels/attentiongradient.cuh describes.
#include "compiler/cuda/Anchors.hpp"
#include "compiler/cuda/Scoring.hpp"
#include "compiler/cuda/Wgmma.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

namespace quadrel::compiler::gpu {
namespace {

int64_t panelsOf(const Shape &heads) { return ceilDiv(heads[3], 64); }

int64_t sharedBytesOf(int64_t panels, int64_t teams, int64_t stages) {
  return (panels * (teams + stages) * 64 * 128) + (stages * 1024);
}

class Problem {
public:
  Problem(Context &context, const Kernel &kernel, const ir::Attention &attention)
      : context_(context), kernel_(kernel), attention_(attention),
        queries_(kernel.inputs[0].view.shape()), values_(kernel.inputs[2].view.shape()),
        statistics_(context.addBuffer(DType::F32,
                                      queries_[0] * queries_[2] * roundUp(queries_[1], 64) * 3)) {}

  /// With so many teams of 64 rows in a block of each kernel.
  cuda::Candidate candidate(bool usesWgmma, int64_t queryTeams, int64_t keyTeams) const {
    return {fmt::format("{}, {} queries and {} keys a block", usesWgmma ? "wgmma" : "mma",
                        64 * queryTeams, 64 * keyTeams),
            {launch(false, usesWgmma, queryTeams), launch(true, usesWgmma, keyTeams)}};
  }

private:
  cuda::KernelLaunch launch(bool ofKeys, bool usesWgmma, int64_t teams) const {
    const int64_t panels = panelsOf(queries_) + panelsOf(values_);
    const int64_t room = context_.gpu().sharedBytes + 1024;
    const int64_t registers = 96 + (32 * (ofKeys ? panels : panelsOf(queries_)));
    const auto residentsWith = [&](int64_t stages) {
      return std::min(512 / (teams * registers),
                      room / (sharedBytesOf(panels, teams, stages) + 1024));
    };
    const int64_t stages = residentsWith(3) == residentsWith(2) ? 3 : 2;
    const DType type = kernel_.anchorType;
    Writer writer(context_);
    writer.integer("THREADS", 128 * teams);
    writer.integer("STAGES", stages);
    writer.integer("RESIDENTS", usesWgmma ? residentsWith(stages) : 1);
    writer.extent("VALUES", values_[3]);
    writer.flag("ZERO_MASKED_ROWS", attention_.zeroMaskedRows);
    writer.alias("Value", DType::F32);
    writeScoring(writer, context_, attention_,
                 std::span(kernel_.inputs).first(kernel_.inputs.size() - 2));
    writer.operand("result", kernel_.inputs.end()[-2]);
    writer.operand("g", kernel_.inputs.back());
    writeGradients(writer);
    writer.pointer("statistics", statistics_);
    writer.code(fmt::format("#undef WGMMA\n#define WGMMA {:d}\n", usesWgmma));
    writer.include("warp");
    if (usesWgmma) {
      writer.include("hopper");
      writer.code(multiplyFunction(type, 64));
      writer.code(multiplyHeldFunction(type, 64));
    }
    writer.include("panels");
    writer.include("attentiongradient");
    const Shape &own = ofKeys ? values_ : queries_;
    return writer.finish(ofKeys ? "keygradient" : "querygradient",
                         own[0] * own[2] * ceilDiv(own[1], 64 * teams), 128 * teams,
                         sharedBytesOf(panels, teams, stages));
  }

  /// Declares the three parts of the result, as views.
  void writeGradients(Writer &writer) const {
    constexpr std::array<std::string_view, 3> names{"dq", "dk", "dv"};
    int64_t start = 0;
    for (size_t i = 0; i < names.size(); ++i) {
      const Shape shape = kernel_.inputs[i].view.shape();
      const int64_t count = elementCount(shape) / (kernel_.shape[0] * kernel_.shape[1]);
      writer.operand(
          names[i], {kernel_.results[0],
                     *View::contiguous(kernel_.shape).sliced(2, start, count, 1)->reshaped(shape)});
      start += count;
    }
  }

  Context &context_;
  const Kernel &kernel_;
  const ir::Attention &attention_;
  Shape queries_, values_;
  cuda::BufferId statistics_;
};

} // namespace

bool takesAttentionGradient(const cuda::Gpu &gpu, const ir::Attention &attention,
                            const std::vector<TensorType> &operands) {
  const Shape &queries = operands[0].shape;
  const Shape &values = operands[2].shape;
  const DType type = operands[0].dtype;
  return (type == DType::F16 || (type == DType::BF16 && gpu.arch >= 80)) &&
         !attention.zeroNaNRows && queries[3] % 8 == 0 && values[3] % 8 == 0 &&
         std::max(queries[3], values[3]) <= 128 &&
         sharedBytesOf(panelsOf(queries) + panelsOf(values), 1, 2) <= gpu.sharedBytes;
}

Candidates attentionGradientCandidates(Context &context, const Kernel &kernel,
                                       const ir::Attention &attention) {
  const Problem problem(context, kernel, attention);
  Candidates candidates;
  if (context.gpu().arch == 90) {
    candidates.push_back(problem.candidate(true, 1, 1));
    if (kernel.inputs[1].view.extent(1) > 64)
      for (const int64_t keyTeams : {1, 2})
        candidates.push_back(problem.candidate(true, 2, keyTeams));
  }
  candidates.push_back(problem.candidate(false, 1, 1));
  return candidates;
}

} // namespace quadrel::compiler::gpu
