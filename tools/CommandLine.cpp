// Every command and flag.

#include "quadrel/quadrel.hpp"
#include "tools/Commands.hpp"
#include "tools/Files.hpp"
#include "tools/Numbers.hpp"
#include "tools/Results.hpp"

#include <CLI/CLI.hpp>

namespace quadrel::cli {
namespace {

using Command = Status (*)(const Arguments &);

/// The parser would take the next flag for a file that was left out. An empty folder is likely an
/// unset variable, and would turn a comparison off.
std::string complaintAboutPath(const std::string &kind, const std::string &path) {
  if (path.starts_with("--") || (kind == "DIR" && path.empty()))
    return "expected a path, found '" + path + "'";
  return {};
}

/// The parser would read 010 as 8, and a number that is too large as the largest.
std::string toDecimal(const std::string &text) {
  const auto number = parseNumber<std::int64_t>(text);
  if (!number)
    throw CLI::ValidationError("expected a whole number, found '" + text + "'");
  return std::to_string(*number);
}

/// What --help shows after a flag. The parser's own text calls every list repeatable, and names
/// each flag that this one needs or excludes.
std::string labelOf(const std::string &kind, bool isRepeatable) {
  return isRepeatable ? kind + " ..." : kind;
}

/// Adds the flags of one command.
class Flags {
public:
  Flags(CLI::App &command, Arguments &arguments) : command_(command), arguments_(arguments) {}

  template <typename T>
  CLI::Option *value(const std::string &flag, T &to, const std::string &kind,
                     const std::string &help) {
    CLI::Option *added = command_.add_option(flag, to, help);
    if (kind == "FILE" || kind == "DIR")
      added->check([kind](const std::string &path) { return complaintAboutPath(kind, path); });
    if (kind == "N")
      added->transform(toDecimal);
    return added->type_name(kind)
        ->option_text(labelOf(kind, std::is_same_v<T, std::vector<std::string>>))
        ->allow_extra_args(false);
  }

  CLI::Option *flag(const std::string &flag, bool &to, const std::string &help) {
    return command_.add_flag(flag, to, help);
  }

  /// In --help, the flags that are added next stand under this heading.
  void heading(const std::string &text = "Options") { command_.option_defaults()->group(text); }

  CLI::Option *model() {
    return value("model", arguments_.model, "FILE",
                 "An ONNX model, a StableHLO .mlirbc or a .qdx file")
        ->required();
  }

  void json(const std::string &what) {
    value("--json", arguments_.json, "FILE", "Write " + what + " as JSON; - is standard output");
  }

  /// The flags of every command that compiles a model's graph. Returns the model.
  CLI::Option *session() {
    CLI::Option *file = model();
    heading("Inputs");
    value("--input", arguments_.inputs, "NAME=FILE",
          "An input from a .npy, .npz or .pb file; a .npz alone gives all that it holds");
    value("--shape", arguments_.shapes, "NAME=SHAPE", "An input's shape, as in x=1x3x224x224");
    value("--dim", arguments_.dims, "NAME=N", "A named dimension's size, as in batch=8");
    option("state", "[OUT=]IN",
           "An input that stays on the device, and the output that replaces it");
    device();
    return file;
  }

  /// Where a model runs, and how it is compiled.
  void device() {
    heading("Device and compiler");
    option("device", "sim|cuda[:N]", "Where to run (default: sim)");
    option("target", "NAME|FILE", "The tile chip: a name or a JSON file (default: gc200)");
    option("devices", "N", "How many chips or GPUs (default: the target's)");
    option("shard", "KIND", "auto (default), pipeline, tensor or data");
    option("objective", "AIM", "What auto aims for: latency (default) or throughput");
    option("weight-budget", "BYTES", "On a GPU, the most memory for weights; the rest stream");
    option("precision", "TYPE", "model (default), tf32, f16 or bf16");
    option("weights", "TYPE", "model (default), or int8 or int4 to quantise those of matmuls");
    option("keep-f32", "PATTERN", "Nodes that keep f32 under a lower precision");
    option("partials", "f32|f16", "The type of a tile's partial sums (default: f32)");
    option("streaming", "auto|off|all", "What may stay in Streaming Memory (default: auto)");
    option("pin", "PATTERN=N", "The simulated device for these nodes and those after them");
    option("partition", "NAME", "Hold chips of the target that no other process holds");
    option("seed", "N", "Make unseeded random operators repeat (default: system)");
    heading();
  }

  /// A number that generating takes, which the Python package checks.
  void generation(std::string name, const std::string &kind, const std::string &help) {
    const std::string flag = "--" + name;
    std::ranges::replace(name, '-', '_');
    const auto keep = [&numbers = arguments_.generation, name](const std::string &text) {
      numbers[name] = text;
    };
    command_.add_option_function<std::string>(flag, keep, help)->type_name(kind);
  }

  /// Returns --train.
  CLI::Option *training() {
    heading("Training, with --train");
    CLI::Option *train = value("--train", arguments_.train, "OPTIMIZER",
                               "Size a training step: sgd, adam, adamw, lamb or lars");
    const auto add = [&](const std::string &name, const std::string &kind, const char *help) {
      option(arguments_.training, name, kind, help)->needs(train);
    };
    add("trainable", "PATTERN", "The weights to train (default: all)");
    add("micro-batch", "N", "Apply the model to this many samples at a time");
    add("replicas", "N", "Data-parallel copies (default: chosen)");
    add("stages", "N", "Pipeline stages in each copy (default: chosen)");
    add("recompute", "auto|off|all", "Whether to work out activations again (default: auto)");
    add("momentum", "X", "For sgd and lars");
    add("max-grad-norm", "X", "Clip the gradients by their global norm");
    heading();
    return train;
  }

  void advice() {
    option("advice", "auto|off|all",
           "Plan other settings, and advise the better (default: auto, within a time limit)");
  }

  void timeout() {
    value("--timeout", arguments_.timeoutSeconds, "SECONDS",
          "Under mpirun or srun, the longest wait for another rank (default: 600)");
  }

  /// Returns --trace.
  CLI::Option *pages() {
    value("--report", arguments_.report, "FILE", "Write the report as one HTML page");
    return value("--trace", arguments_.trace, "FILE", "Write the timeline, for Perfetto");
  }

private:
  void option(const std::string &name, const std::string &kind, const std::string &help) {
    option(arguments_.options, name, kind, help);
  }

  CLI::Option *option(std::map<std::string, std::vector<std::string>> &options, std::string name,
                      const std::string &kind, const std::string &help) {
    const std::string flag = "--" + name;
    std::ranges::replace(name, '-', '_');
    const auto keep = [&options, name](const std::vector<std::string> &all) {
      options[name] = all;
    };
    const bool isRepeatable = kind.starts_with("PATTERN") || name == "state";
    return command_.add_option_function<std::vector<std::string>>(flag, keep, help)
        ->type_name(kind)
        ->option_text(labelOf(kind, isRepeatable))
        ->allow_extra_args(false);
  }

  CLI::App &command_;
  Arguments &arguments_;
};

class CommandLine {
public:
  CommandLine() {
    app_.set_version_flag("--version", "quadrel " + version());
    app_.require_subcommand(0, 1);
    app_.get_formatter()->column_width(30);
    app_.footer("Exit status: 0 success, 1 the run failed, outputs differ or a rule is broken,\n"
                "2 bad usage or input, 3 does not fit, 4 valid but unsupported.");
    addCheck();
    addRun();
    addGenerate();
    addBench();
    addCompile();
    addOthers();
  }

  Status run(int argc, char **argv, std::optional<Ranks> &ranks) {
    try {
      app_.parse(takeProgram(argc, argv), argv);
    } catch (const CLI::Success &done) {
      app_.exit(done);
      return Status::Success;
    } catch (const CLI::ParseError &error) {
      const std::vector<CLI::App *> chosen = app_.get_subcommands();
      throw InputError(std::string(error.what()) + "; see quadrel " +
                       (chosen.empty() ? "" : chosen[0]->get_name() + " ") + "--help");
    }
    if (chosen_ == nullptr) {
      std::cerr << app_.help();
      return Status::BadInput;
    }
    if (chosen_ == runCommand || chosen_ == benchCommand)
      setSilent(ranks.emplace(arguments_.timeoutSeconds).rank() != 0);
    checkResults(arguments_);
    return chosen_(arguments_);
  }

private:
  /// In `check -- PROGRAM ARGS`, the parser sees the program as the model. Returns how many words
  /// are left for it.
  int takeProgram(int argc, char **argv) {
    char **end = argv + argc;
    char **dashes = std::find(argv, end, std::string_view("--"));
    if (end - dashes < 2 || argv[1] != std::string_view("check"))
      return argc;
    if (const std::string kind = extensionOf(dashes[1]);
        kind == ".onnx" || kind == ".qdx" || kind == ".mlirbc")
      return argc;
    arguments_.program.assign(dashes + 1, end);
    return static_cast<int>(dashes + 2 - argv);
  }

  Flags add(const std::string &name, Command command, const std::string &help) {
    CLI::App *app = app_.add_subcommand(name, help);
    app->callback([this, command] { chosen_ = command; });
    return {*app, arguments_};
  }

  void addCheck() {
    Flags flags =
        add("check", checkCommand,
            "Say whether a model, or the graph of `-- PROGRAM`, fits, and what a run costs");
    flags.session()->description(
        "An ONNX, .mlirbc or .qdx file; with --prompt-tokens, a language model or its config.json");
    CLI::Option *train = flags.training();
    flags.advice();
    flags.json("the report");
    CLI::Option *trace = flags.pages();
    CLI::Option *require =
        flags.value("--require", arguments_.requirements, "RULE",
                    "Exit with 1 unless the report meets this, as in 'latency_s<=0.01'");
    CLI::Option *maxBatch = flags.value("--max-batch", arguments_.maxBatch, "DIM",
                                        "Find the largest size of this dimension that fits");
    CLI::Option *sweep =
        flags.value("--sweep", arguments_.sweeps, "KEY=A,B,C",
                    "Check each value of a dimension, an option or a target's field; "
                    "repeat it for a grid");
    sweep->excludes(require, maxBatch, trace);
    flags.flag("--min-devices", arguments_.minDevices, "Find the fewest chips that the model fits")
        ->excludes(sweep, maxBatch, train);
    flags.value("--csv", arguments_.csv, "FILE", "Write the sweep's table as CSV")->needs(sweep);
    flags.heading("Generating, for a language model");
    flags.generation("prompt-tokens", "N", "The length of the prompt (default: 1)");
    flags.generation("new-tokens", "N", "How many tokens it generates (default: 1)");
    flags.generation("batch", "N", "How many prompts it continues at once (default: 1)");
    flags.generation("context", "N", "The most tokens in a sequence (default: 1024, or enough)");
  }

  void addRun() {
    Flags flags = add("run", runCommand, "Run a model once");
    flags.session();
    flags.value("-o,--output", arguments_.output, "FILE",
                "Save the outputs as .npz, or one as .npy");
    flags.value("--test-data", arguments_.testData, "DIR",
                "Take inputs from ONNX's test_data_set_N folder, and compare the outputs");
    flags.flag("--verify", arguments_.verify,
               "Name the first node that departs from the reference evaluator, or turns NaN");
    flags.value("--rtol", arguments_.rtol, "X",
                "The relative tolerance (default: 1e-3, or by precision for --verify)");
    flags.value("--atol", arguments_.atol, "X", "The absolute tolerance (default: 1e-5)");
    flags.timeout();
    flags.json("the report");
    flags.pages();
  }

  void addGenerate() {
    Flags flags =
        add("generate", generateCommand, "Continue a text, or chat, with a language model");
    flags
        .value("model", arguments_.model, "MODEL",
               "A name on the Hugging Face hub, a folder, or an ONNX decoder")
        ->required();
    flags.value("--prompt", arguments_.prompt, "TEXT", "By default it is read from standard input");
    CLI::Option *chat =
        flags.flag("--chat", arguments_.chat,
                   "Use the model's chat template; with no prompt, answer each line that is typed");
    flags.value("--system", arguments_.system, "TEXT", "The chat's system message")->needs(chat);
    flags.generation("max-tokens", "N", "The most tokens of an answer (default: 256)");
    flags.generation("temperature", "X", "Sample, and do not take the likeliest token");
    flags.generation("top-k", "N", "Sample among this many likeliest tokens");
    flags.generation("top-p", "X", "Sample among the likeliest tokens that make up this share");
    flags.generation(
        "context", "N",
        "The most tokens in a sequence (default: 8192 on a GPU and 1024 on tiles, or enough)");
    flags.device();
    flags.json("the report");
    flags.pages();
  }

  void addBench() {
    Flags flags = add("bench", benchCommand, "Time a model's runs, or a collective");
    CLI::Option *model = flags.session()->required(false);
    CLI::Option *collective = flags
                                  .value("--collective", arguments_.collective, "all-reduce",
                                         "Time this over a range of sizes, and no model")
                                  ->excludes(model);
    flags.value("--max-bytes", arguments_.maxBytes, "BYTES", "The largest size (default: 16M)")
        ->transform(CLI::AsSizeValue(false).description(""))
        ->needs(collective);
    flags.value("--iterations", arguments_.bench.iterations, "N",
                "Timed runs (default: 200 on a GPU, 10 on the simulator)");
    flags.value("--warmup", arguments_.bench.warmup, "N", "Runs before those (default: 20, or 1)");
    flags.flag("--transfers", arguments_.bench.transfers, "Include copying inputs and outputs");
    flags.timeout();
    flags.json("the times");
    flags.pages()->excludes(collective);
  }

  void addCompile() {
    Flags flags =
        add("compile", compileCommand, "Save a compiled model, or print a phase of the compiler");
    flags.session();
    flags.value("--emit", arguments_.phase, "PHASE", "graph, fused, tile, codelets or cuda");
    flags.value("--arch", arguments_.arch, "sm_NN", "Compile for this GPU, with none at hand");
    flags.value("-o,--output", arguments_.output, "FILE",
                "The .qdx file; with --emit, another name takes the text");
  }

  void addOthers() {
    Flags inspect = add("inspect", inspectCommand, "List a model's inputs, outputs and operators");
    inspect.model();
    inspect.json("the list");

    Flags diff = add("diff", diffCommand, "Say what changed between two reports");
    diff.value("before", arguments_.before, "FILE", "A report, as --json writes it")->required();
    diff.value("after", arguments_.after, "FILE", "Another")->required();
    diff.value("--max-regression", arguments_.maxRegressions, "KEY=N[%]",
               "Exit with 1 if a key is worse by more than this, as in latency_s=5%");
    diff.json("the changes");

    Flags targets = add("targets", targetsCommand, "List the targets, or one target's fields");
    targets.value("name", arguments_.targetName, "NAME|FILE", "A target");
    targets.json("every field");

    add("devices", devicesCommand, "List the devices, and what is using them").json("the list");

    Flags config = add("config", configCommand,
                       "Print what builds C++ or Poplar programs against this installation");
    config.flag("--cflags", arguments_.cflags, "The compiler's flags");
    config.flag("--libs", arguments_.libs, "The linker's flags");
    config.flag("--cmake-dir", arguments_.cmakeDir, "The folder to give CMake as Quadrel_DIR");
    config.flag("--poplar-env", arguments_.poplarEnv,
                "Shell commands, for eval, after which Poplar programs build and run");
  }

  CLI::App app_{"Compiles tensor graphs for chips of many small cores, and for CUDA.", "quadrel"};
  Arguments arguments_;
  Command chosen_ = nullptr;
};

} // namespace

Status runCommandLine(int argc, char **argv, std::optional<Ranks> &ranks) {
  return CommandLine().run(argc, argv, ranks);
}

} // namespace quadrel::cli
