// Calls, branches, loops and tuples, and what means nothing on one device.
#include "stablehlo-import/rules/Rules.hpp"

#include <numeric>

namespace quadrel::stablehlo {
namespace {

using namespace ir;

Values inlineFunction(Site &site, std::string_view attribute) {
  return site.importer.lower(site.importer.program().bodyOf(site.text(attribute)), site.inputs());
}

/// One that a primitive stands for needs no decomposition.
Values composite(Site &site) {
  using enum Pointwise;
  static const std::map<std::string_view, Pointwise> primitives{
      {"chlo.acos", Acos},   {"chlo.acosh", Acosh}, {"chlo.asin", Asin},
      {"chlo.asinh", Asinh}, {"chlo.atan", Atan},   {"chlo.atanh", Atanh},
      {"chlo.cosh", Cosh},   {"chlo.erf", Erf},     {"chlo.sinh", Sinh}};
  const auto primitive = primitives.find(site.text("name"));
  if (primitive != primitives.end() && isFloat(site.types()[0].dtype))
    return {map(primitive->second, site.inputs())};
  return inlineFunction(site, "decomposition");
}

Values ifElse(Site &site) {
  return site.importer.branch(
      site.in(0), [&] { return site.importer.lower(site.region(0), {}); },
      [&] { return site.importer.lower(site.region(1), {}); });
}

/// Halves the branches in [first, last) until one is left. A negative index takes the last.
Values chooseAmong(Site &site, int64_t first, int64_t last) {
  if (last - first <= 1)
    return site.importer.lower(site.region(first), {});
  const int64_t middle = (first + last) / 2;
  const Value index = convert(site.importer.reach(site.in(0)), DType::U32);
  return site.importer.branch(
      less(index, middle), [&] { return chooseAmong(site, first, middle); },
      [&] { return chooseAmong(site, middle, last); });
}

/// What the body hands on untouched, as a scan does its weights, is not carried.
Values whileLoop(Site &site) {
  Importer &importer = site.importer;
  const Region &body = site.region(1);
  if (body.arguments.size() != site.op.operands.size() ||
      resultsOf(body).size() != body.arguments.size())
    fail("expected a body that takes and gives {} values", site.op.operands.size());
  std::vector<size_t> changing;
  for (size_t operand = 0, tensor = 0; operand < body.arguments.size(); ++operand)
    for (size_t i = 0; i < site.declaredOperand(operand).tensors.size(); ++i, ++tensor)
      if (resultsOf(body)[operand] != body.arguments[operand])
        changing.push_back(tensor);

  const auto carriedOf = [&](const Values &all) {
    if (all.size() != site.inputs().size() || (!changing.empty() && changing.back() >= all.size()))
      fail("the loop has {} tensors, but its body gives {}", site.inputs().size(), all.size());
    Values carried;
    for (const size_t tensor : changing)
      carried.push_back(all[tensor]);
    return carried;
  };
  const auto allOf = [&](const Values &carried) {
    Values all = site.inputs();
    for (size_t i = 0; i < changing.size(); ++i)
      all[changing[i]] = carried[i];
    return all;
  };
  return allOf(importer.loop(
      carriedOf(site.inputs()),
      [&](const Values &carried) {
        const Values condition = importer.lower(site.region(0), allOf(carried));
        if (condition.size() != 1)
          fail("expected one result of its condition, found {}", condition.size());
        return condition.front();
      },
      [&](const Values &carried) { return carriedOf(importer.lower(body, allOf(carried))); }));
}

Values tupleElement(Site &site) {
  const std::vector<size_t> &members = site.declaredOperand(0).members;
  const int64_t index = site.integer("index");
  if (index < 0 || index >= std::ssize(members))
    fail("a tuple of {} members has no member {}", members.size(), index);
  return site.inputs(std::accumulate(members.begin(), members.begin() + index, size_t{0}),
                     members[index]);
}

/// Scalars pass as they are, so that trip counts and conditions can still be read.
Values barrier(Site &site) {
  Values values = site.inputs();
  for (Value &value : values)
    if (value.type().size() > 1 && !isStorageOnly(value.dtype()))
      value = map(Pointwise::Barrier, {value});
  return values;
}

Values same(Site &site) { return site.inputs(); }
Values zero(Site &site) { return {filled(site.function(), site.dtype(), site.shape(), 0)}; }

} // namespace

Rules controlRules() {
  Rules rules{
      {"call", {[](Site &site) { return inlineFunction(site, "callee"); }, false}},
      {"case",
       {[](Site &site) { return chooseAmong(site, 0, std::ssize(site.op.regions)); }, false}},
      {"composite", {composite, false}},
      {"get_tuple_element", {tupleElement, false}},
      {"if", {ifElse, false}},
      {"optimization_barrier", {barrier, false}},
      {"partition_id", {zero}},
      {"replica_id", {zero}},
      {"while", {whileLoop, false}},
  };
  // A program for several devices is refused, so a collective has one member.
  for (const std::string_view name :
       {"after_all", "all_gather", "all_reduce", "all_to_all", "create_token",
        "custom_call LayoutConstraint", "custom_call SPMDFullToShardShape",
        "custom_call SPMDShardToFullShape", "custom_call Sharding",
        "custom_call annotate_device_placement", "custom_call xla.sdy.FuncResultSharding",
        "reduce_scatter", "tuple"})
    rules.push_back({name, {same, false}});
  return rules;
}

} // namespace quadrel::stablehlo
