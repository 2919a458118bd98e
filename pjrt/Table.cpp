#include "pjrt/Table.hpp"

#include "quadrel/Error.hpp"

#include <string>
#include <utility>

namespace quadrel::pjrt {

struct Error {
  const ErrorFunctions *functions;
  Code code;
  std::string message;
};

namespace {

constexpr ErrorFunctions errorFunctions{
    .struct_size = sizeof(ErrorFunctions),
    .instance_size = sizeof(Error),
    .destroy = [](Error *error) { delete error; },
    .message =
        [](const Error *error, const char **text, size_t *size) {
          *text = error->message.data();
          *size = error->message.size();
        },
    .get_code = [](const Error *error) { return error->code; },
    .for_each_payload = [](const Error *, void *, void *) {}};

Error *newError(Code code, std::string message) {
  return new Error{&errorFunctions, code, std::move(message)};
}

template <size_t Slot> Error *unimplemented(void * /*call*/) {
  return newError(Code::UNIMPLEMENTED,
                  "Quadrel does not implement function " + std::to_string(Slot) + " of PJRT");
}

} // namespace

Error *currentError() noexcept {
  try {
    throw;
  } catch (const InputError &error) {
    return newError(Code::INVALID_ARGUMENT, error.what());
  } catch (const Unsupported &error) {
    return newError(Code::UNIMPLEMENTED, error.what());
  } catch (const DoesNotFit &error) {
    return newError(Code::RESOURCE_EXHAUSTED, error.what());
  } catch (const std::bad_alloc &) {
    return newError(Code::RESOURCE_EXHAUSTED, "the host is out of memory");
  } catch (const std::exception &error) {
    return newError(Code::INTERNAL, error.what());
  }
}

void addErrors(Table &table) {
  table.add([](Error_Destroy &call) { delete call.error; });
  table.add([](Error_Message &call) { call.message = Text::of(call.error->message); });
  table.add([](Error_GetCode &call) { call.code = call.error->code; });
  table.add([](Error_ForEachPayload &) {});
}

Table::Table()
    : api_{.struct_size = sizeof(Api) + (functionCount * sizeof(Function)),
           .extension_start = &layouts_,
           .pjrt_api_version = {sizeof(Version), nullptr, majorVersion, minorVersion}},
      layouts_{sizeof layouts_ + sizeof layoutFunctions_, ExtensionType::Layouts} {
  [this]<size_t... Slots>(std::index_sequence<Slots...>) {
    functions_ = {unimplemented<Slots>...};
  }(std::make_index_sequence<2 * functionCount>());
  for (const auto addSome :
       {addErrors, addEvents, addClients, addBuffers, addExecutables, addLayouts})
    addSome(*this);
}

} // namespace quadrel::pjrt

/// What PJRT's callers look up in the library.
extern "C" QUADREL_API const void *GetPjrtApi() { // NOLINT(readability-identifier-naming)
  static const quadrel::pjrt::Table table;
  return table.api();
}
