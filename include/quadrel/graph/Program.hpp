// Control programs. They are values: adding one to another takes it as it is at that moment.
#pragma once

#include "quadrel/graph/Tensor.hpp"

namespace quadrel {

namespace mapped {
struct Node;
}

namespace detail {

/// A row of one of a graph's tables.
class Handle {
public:
  unsigned getId() const { return index_; }

private:
  friend struct Access;

  unsigned graph_ = 0;
  unsigned index_ = 0;
};

/// A handle on something that holds elements off the chip.
class Channel : public Handle {
public:
  const std::string &handle() const { return name_; }
  Type elementType() const { return type_; }
  /// In one copy.
  std::size_t numElements() const { return elements_; }

private:
  friend struct Access;

  std::string name_;
  Type type_;
  std::size_t elements_ = 0;
};

} // namespace detail
} // namespace quadrel

namespace poplar {

/// Vertices that run together, in one superstep.
class ComputeSet : public detail::Handle {};

/// A program whose code is stored once, however many times it is called.
class Function : public detail::Handle {};

enum class DataStreamType : std::uint8_t { HostToDeviceFIFO, DeviceToHostFIFO };

class DataStream : public detail::Channel {
public:
  DataStreamType type() const { return direction_; }

private:
  friend struct detail::Access;

  DataStreamType direction_ = DataStreamType::HostToDeviceFIFO;
};

/// Rows of elements in Streaming Memory.
class RemoteBuffer : public detail::Channel {
public:
  std::size_t getRepeats() const { return rows_; }

private:
  friend struct detail::Access;

  std::size_t rows_ = 1;
};

enum class SyncType : std::uint8_t { INTERNAL, EXTERNAL, GLOBAL };

struct PrintTensorFmt {
  enum class FloatFormat : std::uint8_t { Auto, Fixed, Scientific, None };

  PrintTensorFmt(unsigned summariseThreshold = 1000, unsigned edgeItems = 3,
                 unsigned maxLineWidth = 75, unsigned digits = 8,
                 FloatFormat floatFormat = FloatFormat::Auto, char separator = ' ',
                 char openBracket = '[', char closeBracket = ']')
      : summariseThreshold(summariseThreshold), edgeItems(edgeItems), maxLineWidth(maxLineWidth),
        digits(digits), floatFormat(floatFormat), separator(separator), openBracket(openBracket),
        closeBracket(closeBracket) {}

  /// A larger tensor shows only `edgeItems` indices at each end of each dimension. 0 shows all.
  unsigned summariseThreshold;
  unsigned edgeItems;
  /// 0 breaks no line.
  unsigned maxLineWidth;
  /// 0 aligns nothing.
  unsigned digits;
  FloatFormat floatFormat;
  char separator;
  char openBracket;
  char closeBracket;
};

namespace program {

/// By default, it does nothing.
class QUADREL_API Program {
public:
  bool isEmpty() const;

private:
  friend struct detail::Access;

  std::shared_ptr<quadrel::mapped::Node> node_;
};

class QUADREL_API Sequence : public Program {
public:
  Sequence(const DebugContext &debugContext = {});
  Sequence(std::initializer_list<Program> programs, const DebugContext &debugContext = {});
  template <typename... Rest,
            typename = decltype(std::initializer_list<Program>{std::declval<const Rest &>()...})>
  Sequence(const Program &first, const Rest &...rest) : Sequence({first, Program(rest)...}) {}

  void add(const Program &program);
};

/// The two sides need the same element type and the same number of elements, in any shapes. All
/// of the source is read before any of the destination is written. The flags change nothing.
class QUADREL_API Copy : public Program {
public:
  Copy(const Tensor &from, const Tensor &to, bool dontOutline = false,
       const DebugContext &debugContext = {});
  Copy(const DataStream &from, const Tensor &to, bool optimiseMemory = false,
       const DebugContext &debugContext = {});
  Copy(const Tensor &from, const DataStream &to, bool optimiseMemory = false,
       const DebugContext &debugContext = {});
  /// From the first row on.
  Copy(const RemoteBuffer &from, const Tensor &to, const DebugContext &debugContext = {});
  Copy(const Tensor &from, const RemoteBuffer &to, const DebugContext &debugContext = {});
  /// One row for each element of `rows`.
  Copy(const RemoteBuffer &from, const Tensor &to, const Tensor &rows,
       const DebugContext &debugContext = {});
  Copy(const Tensor &from, const RemoteBuffer &to, const Tensor &rows,
       const DebugContext &debugContext = {});
};

/// Sends `from` in each replica that is a key, to `to` in the replica that is its value. Every
/// replica must reach it. One that receives nothing keeps its `to`.
class QUADREL_API CrossReplicaCopy : public Program {
public:
  CrossReplicaCopy(const Tensor &from, const Tensor &to,
                   const std::map<unsigned, unsigned> &receivers,
                   const DebugContext &debugContext = {});
};

class QUADREL_API Execute : public Program {
public:
  explicit Execute(const ComputeSet &computeSet, const DebugContext &debugContext = {});
};

class QUADREL_API Repeat : public Program {
public:
  Repeat(unsigned count, const Program &body, const DebugContext &debugContext = {});
};

/// Runs `test`, then stops if the one element of `predicate` is zero, or runs `body` and starts
/// again.
class QUADREL_API RepeatWhileTrue : public Program {
public:
  RepeatWhileTrue(const Program &test, const Tensor &predicate, const Program &body,
                  const DebugContext &debugContext = {});
};

class QUADREL_API RepeatWhileFalse : public Program {
public:
  RepeatWhileFalse(const Program &test, const Tensor &predicate, const Program &body,
                   const DebugContext &debugContext = {});
};

class QUADREL_API If : public Program {
public:
  If(const Tensor &predicate, const Program &thenBody, const Program &elseBody,
     const DebugContext &debugContext = {});
};

/// Runs the case that equals the one element of `control`, or else the default, if there is one.
class QUADREL_API Switch : public Program {
public:
  using Cases = std::vector<std::pair<std::int32_t, Program>>;

  Switch(const Tensor &control, const Cases &cases, const DebugContext &debugContext = {});
  Switch(const Tensor &control, const Cases &cases, const Program &defaultBody,
         const DebugContext &debugContext = {});
  explicit Switch(const Tensor &control, const DebugContext &debugContext = {});
  Switch(const Tensor &control, const Program &defaultBody, const DebugContext &debugContext = {});
  /// A value with no case is a RunError.
  static Switch switchWithBoundsChecking(const Tensor &control, const Cases &cases,
                                         const DebugContext &debugContext = {});

  Switch &add(std::int32_t value, const Program &body);
};

class QUADREL_API Call : public Program {
public:
  explicit Call(const Function &function, const DebugContext &debugContext = {});
};

/// Prints to standard error, or to the stream given to Engine::setPrintTensorStream.
class QUADREL_API PrintTensor : public Program {
public:
  explicit PrintTensor(const Tensor &tensor, const DebugContext &debugContext = {});
  PrintTensor(const std::string &title, const Tensor &tensor,
              const DebugContext &debugContext = {});
  PrintTensor(const std::string &title, const Tensor &tensor, const PrintTensorFmt &format,
              const DebugContext &debugContext = {});
};

/// Ends the run with a RunError.
class QUADREL_API Abort : public Program {
public:
  explicit Abort(const std::string &message = {}, const DebugContext &debugContext = {});
};

class AbortOnCondition : public If {
public:
  explicit AbortOnCondition(const Tensor &predicate, const std::string &message = {},
                            const DebugContext &debugContext = {})
      : If(predicate, Abort(message, debugContext), Program(), debugContext) {}
};

/// The same as its body.
class Block : public Program {
public:
  explicit Block(const Program &body, const DebugContext & = {}) : Program(body) {}
};

/// These two do nothing: a variable has its memory for as long as the engine is loaded, and tiles
/// synchronise before each exchange.
class WriteUndef : public Program {
public:
  explicit WriteUndef(const Tensor &, const DebugContext & = {}) {}
};
class Sync : public Program {
public:
  explicit Sync(SyncType, const DebugContext & = {}) {}
};

} // namespace program
} // namespace poplar

namespace quadrel {
namespace program = poplar::program;
using poplar::ComputeSet;
using poplar::DataStream;
using poplar::DataStreamType;
using poplar::Function;
using poplar::PrintTensorFmt;
using poplar::RemoteBuffer;
using poplar::SyncType;
} // namespace quadrel
