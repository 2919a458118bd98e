// Writes one kernel: the constants, operands and epilogue that a template of kernels/ expects, and
// then the template. No name from the model reaches the text, so equal work gives equal text.
#pragma once

#include "compiler/cuda/Context.hpp"

namespace quadrel::compiler::gpu {

/// The type's name in generated code.
std::string_view typeName(DType type);
/// An expression of the type in which arithmetic on the scalar is carried out.
std::string literal(Scalar scalar);

class Writer {
public:
  explicit Writer(Context &context) : context_(context) {}

  /// An extent of a tensor, of type `Index`: 32 bits where every size allows it, and unsigned, so
  /// that a coordinate below zero is beyond any extent.
  void extent(std::string_view name, int64_t value);
  void integer(std::string_view name, int64_t value);
  void flag(std::string_view name, bool value);
  void real(std::string_view name, double value);
  void alias(std::string_view name, DType type);

  /// A member of `Args` to read through a view, as kernels/prelude.cuh describes.
  void operand(std::string_view name, const Operand &operand);
  /// A member of `Args` that points at a buffer.
  void pointer(std::string_view name, cuda::BufferId buffer);

  /// Defines ROWS, COLUMNS, WIDTH, `Value`, `Extras`, `fetch` and `finish`, which run the kernel's
  /// body on `width` neighbours in a row. The width must divide the last axis. `finish` takes
  /// that many values of each of the `anchors`. An extra that is an inlined product is not fetched:
  /// `Extras::meetPartner` makes it from that product's sum.
  void epilogue(const Kernel &kernel, int64_t width, int64_t anchors = 1);
  /// Defines `operandsAt` and `termsOf`, which give PACK neighbours of each result of a pointwise
  /// kernel of rank 3.
  void terms(const Kernel &kernel);

  /// Defines `fetchNAME` and `finishNAME` likewise, for a kernel of one result that is inlined.
  /// The second returns that result as a pack.
  void body(std::string_view name, const Kernel &kernel, int64_t width);

  /// These two follow `Args` and the epilogue, in the order of the calls.
  void code(std::string_view text);
  void include(std::string_view templateName);

  /// Ends the text with a template, after which the kernel is named.
  cuda::KernelLaunch finish(std::string_view templateName, int64_t blocks, int64_t threads,
                            int64_t sharedBytes = 0);

private:
  /// Declares the struct through which an inlined tensor is computed as it is read.
  void declareSource(std::string_view name, const Kernel &kernel);
  void declareView(std::string_view name, const Operand &operand);

  Context &context_;
  std::string declarations_;
  std::string members_;
  std::string functions_;
  std::vector<cuda::Address> pointers_;
  int64_t largest_ = 0;
};

/// The widest epilogue that `columns` and the kernel's types allow.
int64_t widthFor(const Context &context, const Kernel &kernel, int64_t columns);

} // namespace quadrel::compiler::gpu
