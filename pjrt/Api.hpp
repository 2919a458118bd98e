// The part of PJRT's C interface that the plug-in uses, as of its version 0.115. Names are PJRT's,
// without their prefix, and each struct ends at the last field that is used.
// tests/frameworks/test_pjrt_api.py checks every offset and number against XLA's own header.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

// NOLINTBEGIN(readability-identifier-naming)
namespace quadrel::pjrt {

using std::int64_t;
using std::size_t;

constexpr int majorVersion = 0;
constexpr int minorVersion = 115;
constexpr size_t functionCount = 138;
constexpr size_t layoutFunctionCount = 7;

// PJRT leaves what these hold to the plug-in. A device is also its own description.
struct Buffer;
struct Client;
struct Device;
struct Error;
struct Event;
struct Executable;
struct LoadedExecutable;
struct Memory;
struct MemoryLayout;

/// A pointer, and then a count.
template <typename Item> struct List {
  Item *data;
  size_t size;

  std::span<Item> items() const { return {data, size}; }
};

struct Text {
  const char *data;
  size_t size;

  static Text of(std::string_view text) { return {text.data(), text.size()}; }
  std::string_view view() const { return {data, size}; }
};

/// That many fields of a pointer's size, under the name of the first.
template <size_t Count> struct Unused {
  void *words[Count];
};

enum class Code : int {
  INVALID_ARGUMENT = 3,
  RESOURCE_EXHAUSTED = 8,
  UNIMPLEMENTED = 12,
  INTERNAL = 13,
};

enum class ElementType : int {
  PRED = 1,
  S8 = 2,
  S16 = 3,
  S32 = 4,
  S64 = 5,
  U8 = 6,
  U16 = 7,
  U32 = 8,
  U64 = 9,
  F16 = 10,
  F32 = 11,
  F64 = 12,
  BF16 = 13,
  C64 = 14,
  C128 = 15,
  F8E5M2 = 16,
  F8E4M3FN = 17,
  F8E5M2FNUZ = 19,
  F8E4M3FNUZ = 20,
  S4 = 21,
  U4 = 22,
  S2 = 24,
  U2 = 25,
  F8E8M0FNU = 28,
  F4E2M1FN = 29,
};

enum class ValueType : int { kString = 0, kInt64List = 2 };
enum class LayoutType : int { Tiled = 0 };
enum class ExtensionType : int { Layouts = 4 };

using Deleter = void (*)(void *);
using OnReady = void (*)(Error *, void *);

/// The fields that nearly every struct starts with.
#define QUADREL_PJRT_HEADER                                                                        \
  size_t struct_size;                                                                              \
  void *extension_start;

struct NamedValue {
  QUADREL_PJRT_HEADER
  Text name;
  ValueType type;
  /// For a list, its numbers.
  const void *string_value;
  size_t value_size;
};

struct Program {
  QUADREL_PJRT_HEADER
  Text code;
  Text format;
};

struct ExecuteOptions {
  QUADREL_PJRT_HEADER
  Unused<4> send_callbacks;
  int launch_id;
  List<const int64_t> non_donatable_input_indices;
};

struct TiledLayout {
  QUADREL_PJRT_HEADER
  List<const int64_t> minor_to_major;
  Unused<2> tile_dims;
  size_t num_tiles;
};

struct Layout {
  QUADREL_PJRT_HEADER
  TiledLayout tiled;
  LayoutType type;
};

struct LogicalIds {
  int replica;
  int partition;
};

/// An Error starts with a pointer to one.
struct ErrorFunctions {
  size_t struct_size;
  size_t instance_size;
  void *extension_start;
  void (*destroy)(Error *);
  void (*message)(const Error *, const char **, size_t *);
  Code (*get_code)(const Error *);
  void (*for_each_payload)(const Error *, void *, void *);
};

/// A Memory starts with a pointer to one.
struct MemoryFunctions {
  QUADREL_PJRT_HEADER
  size_t instance_struct_size;
  void *(*get_user_data)(Memory *, const void *);
  void (*set_user_data)(Memory *, const void *, void *, Deleter);
};

struct Version {
  QUADREL_PJRT_HEADER
  int major_version;
  int minor_version;
};

/// Its functions follow it.
struct Api {
  QUADREL_PJRT_HEADER
  Version pjrt_api_version;
};

/// Its functions follow it.
struct Extension {
  size_t struct_size;
  ExtensionType type;
  Extension *next;
};

/// Declares a function's arguments, with its place among the functions.
#define QUADREL_PJRT_CALL(name, place, fields)                                                     \
  struct name {                                                                                    \
    static constexpr size_t slot = place;                                                          \
    QUADREL_PJRT_HEADER                                                                            \
    fields                                                                                         \
  }

QUADREL_PJRT_CALL(Error_Destroy, 0, Error *error;);
QUADREL_PJRT_CALL(Error_Message, 1, const Error *error; Text message;);
QUADREL_PJRT_CALL(Error_GetCode, 2, const Error *error; Code code;);
QUADREL_PJRT_CALL(Error_ForEachPayload, 132, const Error *error;);

QUADREL_PJRT_CALL(Plugin_Initialize, 3, );
QUADREL_PJRT_CALL(Plugin_Attributes, 4, List<const NamedValue> attributes;);

QUADREL_PJRT_CALL(Event_Destroy, 5, Event *event;);
QUADREL_PJRT_CALL(Event_IsReady, 6, Event *event; bool is_ready;);
QUADREL_PJRT_CALL(Event_Error, 7, Event *event;);
QUADREL_PJRT_CALL(Event_Await, 8, Event *event;);
QUADREL_PJRT_CALL(Event_OnReady, 9, Event *event; OnReady callback; void *user_arg;);

QUADREL_PJRT_CALL(Client_Create, 10, List<const NamedValue> create_options;
                  Unused<4> kv_get_callback; Client * client;);
QUADREL_PJRT_CALL(Client_Destroy, 11, Client *client;);
QUADREL_PJRT_CALL(Client_PlatformName, 12, Client *client; Text platform_name;);
QUADREL_PJRT_CALL(Client_ProcessIndex, 13, Client *client; int process_index;);
QUADREL_PJRT_CALL(Client_PlatformVersion, 14, Client *client; Text platform_version;);
QUADREL_PJRT_CALL(Client_Devices, 15, Client *client; List<Device *const> devices;);
QUADREL_PJRT_CALL(Client_AddressableDevices, 16, Client *client;
                  List<Device *const> addressable_devices;);
QUADREL_PJRT_CALL(Client_LookupDevice, 17, Client *client; int id; Device * device;);
QUADREL_PJRT_CALL(Client_LookupAddressableDevice, 18, Client *client; int local_hardware_id;
                  Device * addressable_device;);
QUADREL_PJRT_CALL(Client_AddressableMemories, 19, Client *client;
                  List<Memory *const> addressable_memories;);
QUADREL_PJRT_CALL(Client_Compile, 20, Client *client; const Program *program; Text compile_options;
                  LoadedExecutable * executable;);
QUADREL_PJRT_CALL(Client_DefaultDeviceAssignment, 21, Client *client; int num_replicas;
                  int num_partitions; size_t default_assignment_size; int *default_assignment;);
QUADREL_PJRT_CALL(Client_BufferFromHostBuffer, 22, Client *client; const void *data;
                  ElementType type; List<const int64_t> dims; List<const int64_t> byte_strides;
                  int host_buffer_semantics; Unused<2> device; const Layout *device_layout;
                  Event * done_with_host_buffer; Buffer * buffer;);

QUADREL_PJRT_CALL(DeviceDescription_Id, 23, Device *device_description; int id;);
QUADREL_PJRT_CALL(DeviceDescription_ProcessIndex, 24, Device *device_description;
                  int process_index;);
QUADREL_PJRT_CALL(DeviceDescription_Attributes, 25, Device *device_description;
                  size_t num_attributes; const NamedValue *attributes;);
QUADREL_PJRT_CALL(DeviceDescription_Kind, 26, Device *device_description; Text device_kind;);
QUADREL_PJRT_CALL(DeviceDescription_DebugString, 27, Device *device_description;
                  Text debug_string;);
QUADREL_PJRT_CALL(DeviceDescription_ToString, 28, Device *device_description; Text to_string;);

QUADREL_PJRT_CALL(Device_GetDescription, 29, Device *device; Device * device_description;);
QUADREL_PJRT_CALL(Device_IsAddressable, 30, Device *device; bool is_addressable;);
QUADREL_PJRT_CALL(Device_LocalHardwareId, 31, Device *device; int local_hardware_id;);
QUADREL_PJRT_CALL(Device_AddressableMemories, 32, Device *device; List<Memory *const> memories;);
QUADREL_PJRT_CALL(Device_DefaultMemory, 33, Device *device; Memory * memory;);
QUADREL_PJRT_CALL(Device_GetAttributes, 128, Device *device; List<const NamedValue> attributes;
                  void *device_attributes; Deleter attributes_deleter;);

QUADREL_PJRT_CALL(Memory_Id, 35, Memory *memory; int id;);
QUADREL_PJRT_CALL(Memory_Kind, 36, Memory *memory; Text kind;);
QUADREL_PJRT_CALL(Memory_Kind_Id, 97, Memory *memory; int kind_id;);
QUADREL_PJRT_CALL(Memory_DebugString, 37, Memory *memory; Text debug_string;);
QUADREL_PJRT_CALL(Memory_ToString, 38, Memory *memory; Text to_string;);
QUADREL_PJRT_CALL(Memory_AddressableByDevices, 39, Memory *memory; List<Device *const> devices;);

QUADREL_PJRT_CALL(Executable_Destroy, 40, Executable *executable;);
QUADREL_PJRT_CALL(Executable_Name, 41, Executable *executable; Text executable_name;);
QUADREL_PJRT_CALL(Executable_NumReplicas, 42, Executable *executable; size_t num_replicas;);
QUADREL_PJRT_CALL(Executable_NumPartitions, 43, Executable *executable; size_t num_partitions;);
QUADREL_PJRT_CALL(Executable_NumOutputs, 44, Executable *executable; size_t num_outputs;);
QUADREL_PJRT_CALL(Executable_SizeOfGeneratedCodeInBytes, 45, Executable *executable;
                  int64_t size_in_bytes;);
QUADREL_PJRT_CALL(Executable_OutputElementTypes, 90, Executable *executable;
                  List<const ElementType> output_types;);
QUADREL_PJRT_CALL(Executable_OutputDimensions, 91, Executable *executable; size_t num_outputs;
                  const int64_t *dims; const size_t *dim_sizes;);
QUADREL_PJRT_CALL(Executable_OutputMemoryKinds, 47, Executable *executable; size_t num_outputs;
                  const char *const *memory_kinds; const size_t *memory_kind_sizes;);
QUADREL_PJRT_CALL(Executable_ParameterMemoryKinds, 134, Executable *executable;
                  size_t num_parameters; const char *const *memory_kinds;
                  const size_t *memory_kind_sizes;);
QUADREL_PJRT_CALL(Executable_Fingerprint, 94, Executable *executable; Text executable_fingerprint;);
QUADREL_PJRT_CALL(Executable_Serialize, 49, const Executable *executable; Text serialized_bytes;
                  void *serialized_executable; Deleter serialized_executable_deleter;);
QUADREL_PJRT_CALL(Executable_GetCompileOptions, 124, Executable *executable; Text serialized_bytes;
                  void *serialized_compile_options; Deleter serialized_compile_options_deleter;);
QUADREL_PJRT_CALL(Executable_DeserializeAndLoad, 56, Client *client; Text serialized_executable;
                  LoadedExecutable * loaded_executable;);

QUADREL_PJRT_CALL(LoadedExecutable_Destroy, 50, LoadedExecutable *executable;);
QUADREL_PJRT_CALL(LoadedExecutable_GetExecutable, 51, LoadedExecutable *loaded_executable;
                  Executable * executable;);
QUADREL_PJRT_CALL(LoadedExecutable_AddressableDevices, 52, LoadedExecutable *executable;
                  List<Device *const> addressable_devices;);
QUADREL_PJRT_CALL(LoadedExecutable_AddressableDeviceLogicalIds, 130, LoadedExecutable *executable;
                  List<const LogicalIds> addressable_device_logical_ids;);
QUADREL_PJRT_CALL(LoadedExecutable_GetDeviceAssignment, 117, LoadedExecutable *executable;
                  Text serialized_bytes; void *serialized_device_assignment;
                  Deleter serialized_device_assignment_deleter;);
QUADREL_PJRT_CALL(LoadedExecutable_Delete, 53, LoadedExecutable *executable;);
QUADREL_PJRT_CALL(LoadedExecutable_IsDeleted, 54, LoadedExecutable *executable; bool is_deleted;);
QUADREL_PJRT_CALL(LoadedExecutable_Execute, 55, LoadedExecutable *executable;
                  const ExecuteOptions *options; Buffer *const *const *argument_lists;
                  size_t num_devices; size_t num_args; Buffer * *const *output_lists;
                  Event * *device_complete_events;);

QUADREL_PJRT_CALL(Buffer_Destroy, 58, Buffer *buffer;);
QUADREL_PJRT_CALL(Buffer_ElementType, 59, Buffer *buffer; ElementType type;);
QUADREL_PJRT_CALL(Buffer_Dimensions, 60, Buffer *buffer; List<const int64_t> dims;);
QUADREL_PJRT_CALL(Buffer_UnpaddedDimensions, 61, Buffer *buffer;
                  List<const int64_t> unpadded_dims;);
QUADREL_PJRT_CALL(Buffer_DynamicDimensionIndices, 62, Buffer *buffer;
                  List<const size_t> dynamic_dim_indices;);
QUADREL_PJRT_CALL(Buffer_GetMemoryLayout, 63, Buffer *buffer; Layout layout;);
QUADREL_PJRT_CALL(Buffer_OnDeviceSizeInBytes, 64, Buffer *buffer; size_t on_device_size_in_bytes;);
QUADREL_PJRT_CALL(Buffer_Device, 65, Buffer *buffer; Device * device;);
QUADREL_PJRT_CALL(Buffer_Memory, 66, Buffer *buffer; Memory * memory;);
QUADREL_PJRT_CALL(Buffer_Delete, 67, Buffer *buffer;);
QUADREL_PJRT_CALL(Buffer_IsDeleted, 68, Buffer *buffer; bool is_deleted;);
QUADREL_PJRT_CALL(Buffer_CopyToDevice, 69, Buffer *buffer; Device * dst_device;
                  Buffer * dst_buffer;);
QUADREL_PJRT_CALL(Buffer_CopyToMemory, 92, Buffer *buffer; Memory * dst_memory;
                  Buffer * dst_buffer;);
QUADREL_PJRT_CALL(Buffer_ToHostBuffer, 70, Buffer *src; const Layout *host_layout; void *dst;
                  size_t dst_size; Event * event;);
QUADREL_PJRT_CALL(Buffer_IsOnCpu, 71, Buffer *buffer; bool is_on_cpu;);
QUADREL_PJRT_CALL(Buffer_ReadyEvent, 72, Buffer *buffer; Event * event;);

/// As QUADREL_PJRT_CALL, for a function of the extension for layouts.
#define QUADREL_PJRT_LAYOUTS_CALL(name, place, fields)                                             \
  struct name {                                                                                    \
    static constexpr size_t layoutSlot = place;                                                    \
    QUADREL_PJRT_HEADER                                                                            \
    fields                                                                                         \
  }

QUADREL_PJRT_LAYOUTS_CALL(Layouts_MemoryLayout_Destroy, 0, MemoryLayout *layout;);
QUADREL_PJRT_LAYOUTS_CALL(Layouts_MemoryLayout_Serialize, 1, MemoryLayout *layout;
                          Text serialized_bytes; void *serialized_layout;
                          Deleter serialized_layout_deleter;);
QUADREL_PJRT_LAYOUTS_CALL(Layouts_PJRT_Client_GetDefaultLayout, 2, Client *client; ElementType type;
                          List<const int64_t> dims; MemoryLayout * layout;);
QUADREL_PJRT_LAYOUTS_CALL(Layouts_PJRT_Buffer_MemoryLayout, 3, Buffer *buffer;
                          MemoryLayout * layout;);
QUADREL_PJRT_LAYOUTS_CALL(Layouts_PJRT_Topology_GetDefaultLayout, 4, Unused<1> topology_description;
                          ElementType type; List<const int64_t> dims; MemoryLayout * layout;);
QUADREL_PJRT_LAYOUTS_CALL(Layouts_PJRT_Executable_GetOutputLayouts, 5, Executable *executable;
                          size_t num_outputs; MemoryLayout *const *layouts;);
QUADREL_PJRT_LAYOUTS_CALL(Layouts_PJRT_Executable_GetParameterLayouts, 6, Executable *executable;
                          size_t num_parameters; MemoryLayout *const *layouts;);

} // namespace quadrel::pjrt
// NOLINTEND(readability-identifier-naming)
