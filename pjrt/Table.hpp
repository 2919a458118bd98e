#pragma once

#include "pjrt/Api.hpp"

#include <array>

namespace quadrel::pjrt {

/// The exception that is being handled, as PJRT passes errors. The caller owns it.
Error *currentError() noexcept;

/// PJRT's table of functions. One that is never set says that it is unimplemented.
class Table {
public:
  Table();

  const Api *api() const { return &api_; }

  /// Takes a lambda with no captures, whose argument says which function it is. What it throws is
  /// returned as an error.
  template <typename Lambda> void add(Lambda /*lambda*/) { set<Lambda>(&Lambda::operator()); }

private:
  using Function = Error *(*)(void *);

  template <typename Lambda, typename Call> void set(void (Lambda::*)(Call &) const) {
    placeOf<Call>() = [](void *call) -> Error * {
      try {
        Lambda()(*static_cast<Call *>(call));
        return nullptr;
      } catch (...) {
        return currentError();
      }
    };
  }

  template <typename Call> Function &placeOf() {
    if constexpr (requires { Call::layoutSlot; })
      return layoutFunctions_[Call::layoutSlot];
    else
      return functions_[Call::slot];
  }

  Api api_;
  /// It has room for the functions of later versions, which a caller may try without asking.
  std::array<Function, 2 * functionCount> functions_;
  Extension layouts_;
  std::array<Function, layoutFunctionCount> layoutFunctions_{};
};

void addErrors(Table &table);
void addEvents(Table &table);
void addClients(Table &table);
void addBuffers(Table &table);
void addExecutables(Table &table);
void addLayouts(Table &table);

} // namespace quadrel::pjrt
