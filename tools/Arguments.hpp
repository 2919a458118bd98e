#pragma once

#include "quadrel/Timing.hpp"

#include <map>
#include <string>
#include <vector>

namespace quadrel::cli {

enum class Status : int { Success = 0, Failed = 1, BadInput = 2, DoesNotFit = 3, Unsupported = 4 };

/// The command line as typed. An empty string is a flag that was not given.
struct Arguments {
  std::string model;
  /// For `check`, in the place of a model: a program and its arguments.
  std::vector<std::string> program;
  /// For SessionOptions::change.
  std::map<std::string, std::vector<std::string>> options;
  /// The optimiser, and the rest of what TrainingOptions::set takes.
  std::string train;
  std::map<std::string, std::vector<std::string>> training;
  std::vector<std::string> shapes;
  std::vector<std::string> dims;
  std::vector<std::string> inputs;
  std::string json;
  std::string report;
  std::string trace;
  std::string output;

  std::vector<std::string> requirements;
  std::string maxBatch;
  bool minDevices = false;
  std::vector<std::string> sweeps;
  std::string csv;

  std::string before;
  std::string after;
  std::vector<std::string> maxRegressions;

  std::string testData;
  bool verify = false;
  std::optional<double> rtol;
  double atol = 1e-5;

  BenchOptions bench;
  std::string collective;
  std::int64_t maxBytes = 16 << 20;
  double timeoutSeconds = 600;

  std::string phase;
  std::string arch;

  /// For a language model: numbers by their Python names, as they were typed.
  std::map<std::string, std::string> generation;
  std::optional<std::string> prompt;
  std::optional<std::string> system;
  bool chat = false;

  std::string targetName;

  bool cflags = false;
  bool libs = false;
  bool cmakeDir = false;
  bool poplarEnv = false;

  /// The files that the command is to write.
  std::vector<std::string> results() const { return {json, report, trace, output, csv}; }
};

} // namespace quadrel::cli
