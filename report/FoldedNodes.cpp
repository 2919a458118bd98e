#include "report/FoldedNodes.hpp"

#include <algorithm>
#include <unordered_map>

namespace quadrel::report {

void listFoldedNodes(const ir::Function &function, std::vector<OpReport> &ops) {
  if (ops.empty())
    return;
  std::unordered_map<std::string, int64_t> opOfSource;
  for (int64_t op = 0; op < std::ssize(ops); ++op)
    for (const std::string &source : ops[op].nodes)
      opOfSource.emplace(source, op);

  const std::deque<ir::Node> &nodes = function.nodes();
  // For each node, the op that it is a part of; -1 if nothing uses it.
  Axes users(nodes.size(), -1);
  for (const ir::Function::Output &output : function.outputs())
    users[output.value.node] = std::ssize(ops) - 1;
  for (size_t i = nodes.size(); i-- > 0;) {
    if (users[i] < 0)
      continue;
    const auto own = opOfSource.find(nodes[i].source);
    for (const ir::ValueId operand : nodes[i].operands)
      users[operand.node] = own == opOfSource.end() ? users[i] : own->second;
  }

  std::vector<bool> carriesData(nodes.size());
  for (const ir::ValueId parameter : function.parameters())
    carriesData[parameter.node] = true;
  for (size_t i = 0; i < nodes.size(); ++i) {
    const ir::Node &node = nodes[i];
    if (std::ranges::none_of(node.operands, [&](ir::ValueId id) { return carriesData[id.node]; }))
      continue;
    carriesData[i] = true;
    if (users[i] >= 0 && !node.source.empty() && opOfSource.emplace(node.source, users[i]).second)
      ops[users[i]].nodes.push_back(node.source);
  }
}

} // namespace quadrel::report
