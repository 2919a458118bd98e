// The commands that use a device: run and bench.

#include "tools/Commands.hpp"
#include "tools/Console.hpp"
#include "tools/Job.hpp"
#include "tools/Outputs.hpp"
#include "tools/TestData.hpp"

#include <fmt/core.h>

namespace quadrel::cli {
namespace {

/// Seeds the job's missing inputs, and says which those are.
void completeInputs(Job &job) {
  Inputs all = seedInputs(job.model, job.options.sizes, job.inputs);
  std::string seeded;
  for (const auto &[name, data] : all)
    if (!job.inputs.contains(name))
      seeded += fmt::format("{}{} {}", seeded.empty() ? "" : ", ", name, toString(data));
  if (!seeded.empty())
    note("no --input was given for these, so they have seeded values: " + seeded);
  job.inputs = std::move(all);
}

/// A session tries no remedies, so this is check's report where that fails too.
Report failureOf(const Job &job, const Session &session) {
  try {
    if (Report checked = check(job.model, job.options, job.inputs); !checked.fits())
      return checked;
  } catch (const InputError &) {
    // Only a run can tell this model's shapes.
    return session.report();
  }
  return session.report();
}

/// Does work on a session. If the model does not fit, gives the report before the error.
template <typename Work>
auto orReport(const Job &job, const Session &session, const Arguments &arguments,
              const Work &work) {
  try {
    return withProgress("compiling and running", work);
  } catch (const DoesNotFit &) {
    const Report report = withProgress("trying remedies", [&] { return failureOf(job, session); });
    deliver(arguments, report, report.toJson());
    report.requireFit();
    throw;
  }
}

Status verify(const Job &job, const Session &session, const Arguments &arguments) {
  const std::optional<Departure> departure =
      withProgress("verifying", [&] { return session.verify(job.inputs, arguments.rtol); });
  if (departure) {
    note(fmt::format("the first wrong value is at node '{}': {}", departure->node, departure->how));
    return Status::Failed;
  }
  tell(arguments, "\nThe outputs agree with the reference evaluator, and hold no NaN\n");
  return Status::Success;
}

Status compare(const Model &model, const std::vector<Data> &outputs, const TestData &expected,
               const Arguments &arguments) {
  Status status = Status::Success;
  for (const auto &[index, wanted] : expected.outputs) {
    if (const auto difference =
            differenceOf(outputs[index], wanted, {arguments.rtol.value_or(1e-3), arguments.atol})) {
      note(fmt::format("output '{}' differs: {}", model.outputs()[index].name, *difference));
      status = Status::Failed;
    }
  }
  if (status == Status::Success)
    tell(arguments, fmt::format("\n{} of {} outputs compared, and all match the test data\n",
                                expected.outputs.size(), outputs.size()));
  return status;
}

Status timeCollective(const Arguments &arguments) {
  if (arguments.collective.empty())
    throw InputError("a model or --collective is required; see quadrel bench --help");
  if (!arguments.report.empty())
    throw InputError("--report needs a model");
  SessionOptions options;
  options.change(arguments.options);
  const CollectiveTiming timing = withProgress("timing", [&] {
    return benchCollective(arguments.collective, options, arguments.maxBytes, arguments.bench);
  });
  deliver(arguments, timing.toJson(), timing.summary());
  return Status::Success;
}

} // namespace

Status runCommand(const Arguments &arguments) {
  if (!(arguments.rtol.value_or(0) >= 0 && arguments.atol >= 0))
    throw InputError("--rtol and --atol must be 0 or more");
  Job job = Job::from(arguments);
  if (!arguments.output.empty())
    requireSavable(job.model, arguments.output);
  const Session session(job.model, job.options);
  std::optional<TestData> testData;
  if (!arguments.testData.empty()) {
    testData = TestData::read(job.model, arguments);
    job.inputs.merge(testData->inputs);
  }
  completeInputs(job);

  std::vector<Data> outputs =
      orReport(job, session, arguments, [&] { return session.run(job.inputs); });
  for (size_t i = 0; i < outputs.size(); ++i)
    if (outputs[i].isNone())
      outputs[i] = session.readState(i);
  if (!arguments.output.empty())
    saveOutputs(job.model, outputs, arguments.output);
  const Report report = session.report();
  tell(arguments, previewOf(job.model, outputs) + "\n");
  deliver(arguments, report, report.toJson());
  const Status compared =
      testData ? compare(job.model, outputs, *testData, arguments) : Status::Success;
  return std::max(compared, arguments.verify ? verify(job, session, arguments) : Status::Success);
}

Status benchCommand(const Arguments &arguments) {
  if (arguments.model.empty())
    return timeCollective(arguments);
  Job job = Job::from(arguments);
  const Session session(job.model, job.options);
  completeInputs(job);
  const Timing timing = withProgress("compiling and timing",
                                     [&] { return session.bench(job.inputs, arguments.bench); });
  savePages(arguments, session.report());
  deliver(arguments, timing.toJson(), timing.summary());
  return Status::Success;
}

} // namespace quadrel::cli
