// PJRT's extension for layouts. As its callers see it, every array is row-major.

#include "pjrt/Client.hpp"
#include "pjrt/Table.hpp"

#include <map>

namespace quadrel::pjrt {

struct MemoryLayout {
  /// As XLA writes it, from the minor axis to the major: "{2,1,0}".
  std::string text;
};

MemoryLayout *rowMajorLayout(size_t rank) {
  static std::mutex mutex;
  static auto *const layouts = new std::map<size_t, MemoryLayout>();
  const std::lock_guard lock(mutex);
  MemoryLayout &layout = (*layouts)[rank];
  if (layout.text.empty()) {
    layout.text = "{";
    for (size_t axis = rank; axis-- > 0;)
      layout.text.append(std::to_string(axis)).append(axis > 0 ? "," : "");
    layout.text += "}";
  }
  return &layout;
}

void addLayouts(Table &table) {
  table.add([](Layouts_MemoryLayout_Destroy &) {});
  table.add([](Layouts_MemoryLayout_Serialize &call) {
    call.serialized_bytes = Text::of(call.layout->text);
    call.serialized_layout = nullptr;
    call.serialized_layout_deleter = [](void *) {};
  });
  table.add([](Layouts_PJRT_Client_GetDefaultLayout &call) {
    call.layout = rowMajorLayout(call.dims.size);
  });
  table.add([](Layouts_PJRT_Topology_GetDefaultLayout &call) {
    call.layout = rowMajorLayout(call.dims.size);
  });
  table.add([](Layouts_PJRT_Buffer_MemoryLayout &call) {
    call.layout = rowMajorLayout(call.buffer->shape.size());
  });
}

} // namespace quadrel::pjrt
