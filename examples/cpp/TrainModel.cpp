// Trains an ONNX model whose first output is a loss, on one seeded batch, and saves a checkpoint.
// Under mpirun, each rank is a simulated chip.
#include <quadrel/quadrel.hpp>

#include <iostream>

using namespace quadrel;

int main(int argc, char **argv) {
  if (argc != 3) {
    std::cerr << "usage: train_model MODEL CHECKPOINT\n";
    return 2;
  }
  Ranks ranks;
  try {
    const Model model = Model::load(argv[1]);
    TrainingOptions training{.optimizer = Optimizer(Optimizer::Kind::AdamW)};
    training.optimizer.learningRate = 0.01;
    const TrainingSession session(model, training, {.devices = ranks.size()});
    const Inputs batch = seedInputs(model);
    for (int step = 0; step < 20; ++step)
      if (const double loss = session.step(batch).value(); ranks.rank() == 0)
        std::cout << loss << '\n';
    session.save(argv[2]);
    ranks.finish();
    return 0;
  } catch (const Error &error) {
    ranks.fail(1, error.what(), [](const std::string &message) { std::cerr << message << '\n'; });
    return 1;
  }
}
