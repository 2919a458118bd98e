#pragma once

#include "session/Variants.hpp"

namespace quadrel::session {

/// Buffers of the caller's own, by the number of the input that each is.
using GivenBuffers = std::map<size_t, std::shared_ptr<runtime::Buffer>>;

/// A session's state between runs, in buffers on its device. One thread uses a store at a time.
class StateStore {
  struct Slot {
    /// In the model's type and at its true size. A placeholder stands for what `buffer` holds, or
    /// with no buffer for zeros. There is none before the first run, and after a reset.
    std::optional<Array> value;
    /// With no value, it is kept to be written over.
    std::shared_ptr<runtime::Buffer> buffer;
    /// Why there is no value any more, if that is so.
    std::string loss;
  };

public:
  /// One run's use of the state. The store changes only in finish() and abandon(), so a run that
  /// is refused leaves it as it was.
  class Step {
  public:
    /// State among `inputs` and `buffers` takes the place of what is stored. Throws an InputError
    /// if any other is lost.
    Step(StateStore &store, const Inputs &inputs, const GivenBuffers &buffers = {});

    /// The run's inputs, with the state, which is a placeholder unless it is on the host.
    const Inputs &inputs() const { return inputs_; }
    /// The same, with the state's values.
    Inputs fetchInputs() const;
    /// As StateSizes takes it.
    int64_t heldCapacity() const;

    /// Takes the buffers from the variant that ran last, unless it is this one, so that they are
    /// freed with the state. The caller holds no variant's lock.
    void switchTo(const std::shared_ptr<Variant> &variant);
    /// Binds the buffers to that variant, which the caller has locked and is about to run. A value
    /// that is on the host, or in a buffer of another type, is first written to a new one.
    void bind(Variant &variant);
    /// Takes the state out of the run's outputs.
    void finish(std::vector<Data> &outputs);
    /// The run has failed: with a fault that the program found, or else at any point.
    void abandon(bool isFault);

  private:
    struct Target {
      std::shared_ptr<runtime::Buffer> buffer;
      bool survivesFault = false;
    };

    StateStore &store_;
    Inputs inputs_;
    std::vector<Slot> slots_;
    /// By link, where the run writes.
    std::vector<Target> targets_;
  };

  /// `sizes` leave out those that change as the state grows.
  StateStore(Model model, StatePlan plan, Sizes sizes, std::shared_ptr<Device> device);
  StateStore(const StateStore &) = delete;
  StateStore &operator=(const StateStore &) = delete;
  ~StateStore();

  /// None for an output that is not state, before a run, or if the state is lost.
  Data read(size_t output) const;
  void reset();
  /// Takes, by way of the host, the state of a store for the same model and links.
  void copyFrom(const StateStore &other);

private:
  static Array fetch(const Slot &slot);
  Array zerosFor(const StateLink &link, const Inputs &inputs) const;
  void unbind();

  Model model_;
  StatePlan plan_;
  Sizes sizes_;
  std::shared_ptr<Device> device_;
  std::vector<Slot> slots_;
  std::weak_ptr<Variant> bound_;
};

} // namespace quadrel::session
