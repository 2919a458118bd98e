#include "runtime/cuda/Tuner.hpp"

#include "lib/support/Fail.hpp"
#include "lib/support/Interrupt.hpp"
#include "runtime/cuda/Bindings.hpp"
#include "runtime/cuda/Checker.hpp"
#include "runtime/cuda/CudaGraph.hpp"
#include "runtime/cuda/Range.hpp"

#include <algorithm>
#include <future>

namespace quadrel::runtime {
namespace {

/// How many of a library's plans are tried.
constexpr int ranksTried = 3;
constexpr size_t mostFinalists = 6;
/// Within this, a run is made of kernels that start beside their neighbours, so the best choice for
/// one depends on the others' choices. It has any number of finalists, and steps that repeat are
/// settled twice.
constexpr double shortRun = 6e-4;
/// Beyond this, a run is too long to repeat for every finalist.
constexpr double longestRun = 8e-3;
/// The GPU's time for each graph of a comparison.
constexpr double comparisonSeconds = 4e-3;

struct Entrant {
  Choice choice;
  Trial trial;
};

struct Contest {
  Problem &problem;
  std::vector<Entrant> entrants;
};

bool hasBranches(const cuda::Block &block) {
  for (size_t i = 1; i < block.size(); ++i)
    if (block[i].after.empty() || block[i].after.back() + 1 != i)
      return true;
  return false;
}

class Tuner {
public:
  Tuner(Site &site, Problems &problems) : site_(site), problems_(problems), checker_(site) {}

  /// Compiles every candidate, while this thread asks the libraries for their plans.
  void enrol() {
    Kernels::Sources sources = problems_.sources();
    Checker::addSources(sources);
    for (Problem &problem : problems_.all)
      if (!problem.choice) {
        contests.push_back({problem});
        for (const cuda::Candidate &candidate : problem.task->candidates)
          site_.addSources(candidate, sources);
      }
    std::future<void> compiled =
        std::async(std::launch::async, [&] { site_.kernels.compile(sources); });
    for (Contest &contest : contests) {
      const cuda::Task &task = *contest.problem.task;
      for (size_t candidate = 0; candidate < task.candidates.size(); ++candidate)
        for (int rank = 0; rank < ranksTried; ++rank)
          if (const std::optional<Choice> choice = site_.choose(task, candidate, rank))
            contest.entrants.push_back(
                {*choice, {task.name, contest.problem.count, task.candidates[candidate].name}});
    }
    compiled.get();
  }

  /// Checks and times each entrant alone, and sorts them, the fastest first.
  void screen(Contest &contest) {
    const cuda::Task &task = *contest.problem.task;
    checkInterrupt();
    for (const cuda::BufferId input : task.inputs)
      checker_.randomise(input);
    if (task.lengths && !site_.program.buffers[*task.lengths].prepared)
      site_.stream.fill(site_.addresses.of({*task.lengths}), 0,
                        site_.program.buffers[*task.lengths].byteSize());
    if (site_.program.isReproducible)
      checker_.poison(task);
    const CudaGraph plainest = graphOf(task, contest.entrants.back().choice, 1);
    plainest.launch(site_.stream);
    checker_.expect(task);
    if (site_.program.isReproducible)
      screenTwins(task, contest.entrants);
    else
      for (Entrant &entrant : contest.entrants)
        screen(task, entrant);
    std::ranges::stable_sort(contest.entrants, {}, [](const Entrant &entrant) {
      return std::pair(!entrant.trial.isRight, entrant.trial.seconds);
    });
    contest.problem.choice = contest.entrants.front().choice;
  }

  void chooseOrder() {
    // The finalists of such a program are not compared within it.
    if (site_.program.isReproducible && problems_.branches)
      return;
    for (const cuda::Port &input : site_.program.inputs)
      if (input.address)
        checker_.randomise(input.address->buffer);
    std::vector<CudaGraph> graphs;
    graphs.push_back(wholeGraph(false));
    runSeconds_ = secondsOf(graphs.front(), 2);
    if (problems_.branches)
      return;
    problems_.branches = hasBranches(site_.program.main);
    if (*problems_.branches) {
      graphs.push_back(wholeGraph(true));
      const std::vector<double> seconds = compare(graphs);
      // The host takes longer to launch a graph that has branches.
      problems_.branches = seconds[1] + 3e-6 < seconds[0];
    }
    problems_.rememberBranches();
  }

  /// Kernels that share multiprocessors do best beside each other, and so do those that fill one. A
  /// change of one choice at a time cannot get from the first kind to the second, so this tries
  /// all.
  void chooseStart() {
    if (contests.empty() || !isShort() || site_.program.isReproducible)
      return;
    std::vector<CudaGraph> graphs;
    graphs.push_back(wholeGraph(*problems_.branches));
    for (Contest &contest : contests)
      for (const Entrant &entrant : contest.entrants)
        if (isFinalist(contest, entrant) && fillsMultiprocessor(contest, entrant)) {
          contest.problem.choice = entrant.choice;
          break;
        }
    graphs.push_back(wholeGraph(*problems_.branches));
    if (const std::vector<double> seconds = compare(graphs); seconds[0] < seconds[1])
      for (Contest &contest : contests)
        contest.problem.choice = contest.entrants.front().choice;
  }

  /// Times the whole program with each of the finalists.
  void settle(Contest &contest) {
    checkInterrupt();
    std::vector<CudaGraph> graphs;
    for (const Entrant &entrant : contest.entrants) {
      if (!isFinalist(contest, entrant) || (graphs.size() == mostFinalists && !isShort()) ||
          runSeconds_ > longestRun || site_.program.isReproducible)
        break;
      contest.problem.choice = entrant.choice;
      graphs.push_back(wholeGraph(*problems_.branches));
    }
    size_t winner = 0;
    if (graphs.size() > 1) {
      std::vector<double> seconds = compare(graphs);
      for (size_t i = 0; i < graphs.size(); ++i) {
        Trial &trial = contest.entrants[i].trial;
        trial.programSeconds = seconds[i];
        // Where the program's time cannot tell them apart, their own times do.
        seconds[i] += 0.1 * trial.seconds * contest.problem.count;
      }
      winner = std::ranges::min_element(seconds) - seconds.begin();
    }
    for (size_t i = 0; i < contest.entrants.size(); ++i)
      contest.entrants[i].trial.isChosen = i == winner;
    contest.problem.choice = contest.entrants[winner].choice;
    problems_.remember(contest.problem);
  }

  bool isShort() const { return runSeconds_ < shortRun; }

  std::vector<Contest> contests;

private:
  static bool isFinalist(const Contest &contest, const Entrant &entrant) {
    return entrant.trial.isRight &&
           entrant.trial.seconds <= (1.1 * contest.entrants.front().trial.seconds) + 2e-6;
  }

  bool fillsMultiprocessor(const Contest &contest, const Entrant &entrant) const {
    const auto *kernel = std::get_if<cuda::KernelLaunch>(
        &contest.problem.task->candidates[entrant.choice.candidate].launches.back());
    return kernel != nullptr && 2 * kernel->sharedBytes > site_.program.gpu.sharedBytes;
  }

  CudaGraph graphOf(const cuda::Task &task, const Choice &choice, int64_t times) const {
    return {site_,
            task,
            times,
            {[&](const cuda::Task &) -> const Choice & { return choice; }, workspace_.address()}};
  }

  CudaGraph wholeGraph(bool branches) const {
    return {site_,
            site_.program.main,
            {.choiceOf = [&](const cuda::Task &task) -> const Choice & {
               return problems_.choiceOf(task);
             },
             .workspace = workspace_.address(),
             .branches = branches,
             .skipsControl = true}};
  }

  double secondsOf(const CudaGraph &graph, int64_t runs) const {
    return std::ranges::min(
        site_.stream.secondsOf(runs, [&](int64_t) { graph.launch(site_.stream); }));
  }

  void screen(const cuda::Task &task, Entrant &entrant) {
    Trial &trial = entrant.trial;
    try {
      // A library may load its kernel on first use, which it cannot do within a capture.
      if (entrant.choice.plan)
        if (!entrant.choice.plan->enqueue(task.candidates[entrant.choice.candidate].launches[0],
                                          workspace_.address()))
          throw DeviceError("the library refused the call");
      checker_.poison(task);
      const CudaGraph once = graphOf(task, entrant.choice, 1);
      trial.seconds = secondsOf(once, 1);
      trial.error = checker_.error(task);
      trial.isRight = trial.error <= task.tolerance;
      if (!trial.isRight || trial.seconds > 2e-3)
        return;
      // Enough in a row that the launch of the graph hardly counts.
      const auto times = std::clamp<int64_t>(static_cast<int64_t>(400e-6 / trial.seconds), 1, 12);
      trial.seconds = secondsOf(graphOf(task, entrant.choice, times), 3) / times;
    } catch (const DeviceError &error) {
      trial.failure = error.what();
      trial.isRight = false;
      // A candidate that cannot start is merely dropped, but after a fault nothing more can run.
      if (api::driver().cuStreamSynchronize(site_.stream.handle()) != 0)
        fail<DeviceError>("{}, in '{}' for {}", error.what(), trial.candidate, task.name);
    }
  }

  /// The first entrant that is right sets the bits. Another may win only if it gives the same.
  void screenTwins(const cuda::Task &task, std::vector<Entrant> &entrants) {
    constexpr double never = std::numeric_limits<double>::infinity();
    bool hasBits = false;
    for (Entrant &entrant : entrants) {
      screen(task, entrant);
      if (hasBits && entrant.trial.error != 0) {
        entrant.trial.failure =
            fmt::format("it sums in another order, in {:.1f} us", 1e6 * entrant.trial.seconds);
        entrant.trial.seconds = never;
      } else if (!hasBits && entrant.trial.isRight) {
        checker_.poison(task);
        graphOf(task, entrant.choice, 1).launch(site_.stream);
        checker_.expect(task);
        hasBits = true;
      }
    }
  }

  /// The graphs take turns, so that a drift of the clock affects them alike.
  std::vector<double> compare(const std::vector<CudaGraph> &graphs) const {
    const auto rounds =
        std::clamp<int64_t>(static_cast<int64_t>(comparisonSeconds / runSeconds_), 5, 16);
    const int64_t count = std::ssize(graphs);
    const std::vector<double> all = site_.stream.secondsOf(
        (rounds + 1) * count, [&](int64_t i) { graphs[i % count].launch(site_.stream); });
    std::vector<double> typical;
    for (int64_t graph = 0; graph < count; ++graph) {
      std::vector<double> its;
      for (int64_t round = 1; round <= rounds; ++round)
        its.push_back(all[(round * count) + graph]);
      std::ranges::sort(its);
      typical.push_back(its[rounds / 3]);
    }
    return typical;
  }

  Site &site_;
  Problems &problems_;
  Checker checker_;
  Memory workspace_{mostWorkspaceBytes, "tuning"};
  double runSeconds_ = 0;
};

} // namespace

void tune(Site &site, Problems &problems, const std::function<void(const Trial &)> &observe) {
  const bool isOpen =
      std::ranges::any_of(problems.all, [](const Problem &problem) { return !problem.choice; });
  if (!isOpen && (problems.branches || !hasBranches(site.program.main)))
    return;
  const Range range("quadrel: tune");
  std::optional<ScratchParameters> parameters;
  try {
    using enum ir::ParameterRole;
    parameters.emplace(site, std::initializer_list<ir::ParameterRole>{Resident, Mutable});
  } catch (const OutOfGpuMemory &) {
    // The program may still fit, with the compiler's guesses.
    return;
  }
  Tuner tuner(site, problems);
  const auto start = std::chrono::steady_clock::now();
  tuner.enrol();
  const auto enrolled = std::chrono::steady_clock::now();

  // Two threads that measured at once would both be misled.
  static std::mutex measuring;
  const std::scoped_lock lock(measuring);
  for (Contest &contest : tuner.contests)
    tuner.screen(contest);
  tuner.chooseOrder();
  tuner.chooseStart();
  for (Contest &contest : tuner.contests)
    if (tuner.isShort() && contest.problem.count > 1)
      tuner.settle(contest);
  for (Contest &contest : tuner.contests) {
    tuner.settle(contest);
    if (observe)
      for (const Entrant &entrant : contest.entrants)
        observe(entrant.trial);
  }
  if (std::getenv("QUADREL_TUNING_LOG") != nullptr) {
    using Seconds = std::chrono::duration<double>;
    fmt::print(stderr, "{} problems: {:.1f} s to compile and {:.1f} s to measure\n",
               tuner.contests.size(), Seconds(enrolled - start).count(),
               Seconds(std::chrono::steady_clock::now() - enrolled).count());
  }
}

} // namespace quadrel::runtime
