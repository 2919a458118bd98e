#pragma once

#include "lib/frontend/Segment.hpp"
#include "session/state/Plan.hpp"

namespace quadrel::session {

/// -1 for an input that has no such axis, which the front end will refuse.
int64_t extentOf(const Data &input, size_t axis);

/// The array in a shape of the same rank: what lies outside that is cut off, and zeros fill the
/// rest. A placeholder stays one.
Array resized(const Array &array, const Shape &shape);

/// Pads the open axes of the inputs to the capacity.
frontend::Bindings paddedTo(frontend::Bindings bindings, const frontend::Growth &growth,
                            int64_t length);
/// Cuts the open axes of the last segment's outputs down to their sizes.
void closeOpenAxes(const frontend::Segment &segment, int64_t length, std::vector<Data> &outputs);

/// Chooses the sizes at which a run with state is imported: a capacity that serves many lengths if
/// the front end can show that it changes nothing, and otherwise the exact ones.
class StateSizes {
public:
  /// `exact` has the state among its inputs. `heldCapacity` is that of the buffers which hold the
  /// past, and is 0 if the caller has given the past.
  StateSizes(const StatePlan &plan, frontend::Bindings exact, int64_t heldCapacity = 0);

  /// Calls `work` with the bindings, and again with others for as long as a front end asks for
  /// those. In them, state is buffered, and open axes have the capacity.
  template <typename Work> auto serve(const Work &work) {
    for (;;) {
      try {
        return work(bindings());
      } catch (const frontend::NeedsCapacity &need) {
        reserve(need.capacity);
      } catch (const frontend::NeedsExactSizes &need) {
        growth_.reset();
        whyExact_ = need.reason;
      }
    }
  }

  /// For the report.
  std::vector<std::string> assumptions() const;

private:
  frontend::Bindings bindings() const;
  void reserve(int64_t length);

  const StatePlan &plan_;
  frontend::Bindings exact_;
  int64_t heldCapacity_;
  std::optional<frontend::Growth> growth_;
  int64_t length_ = 0;
  std::string whyExact_;
};

} // namespace quadrel::session
