#include "poplar/mapped/Graph.hpp"

#include "lib/support/Fail.hpp"

#include <algorithm>

namespace quadrel::mapped {

void Variable::map(int64_t start, int64_t end, Index tile) {
  // Cuts the piece that straddles an element, and returns the first piece from there on.
  const auto split = [&](int64_t at) {
    // Elements are mostly mapped in order, which needs no search.
    auto next =
        pieces.empty() || pieces.rbegin()->first < at ? pieces.end() : pieces.lower_bound(at);
    if (next == pieces.begin() || std::prev(next)->second.end <= at)
      return next;
    const Piece whole = std::prev(next)->second;
    std::prev(next)->second.end = at;
    return pieces.emplace_hint(next, at, whole);
  };
  split(end);
  auto next = split(start);
  while (next != pieces.end() && next->first < end)
    next = pieces.erase(next);
  if (next != pieces.end() && next->first == end && next->second.tile == tile) {
    end = next->second.end;
    next = pieces.erase(next);
  }
  if (Piece *before = next == pieces.begin() ? nullptr : &std::prev(next)->second;
      before != nullptr && before->end == start && before->tile == tile)
    before->end = end;
  else
    pieces.emplace_hint(next, start, Piece{end, tile});
}

Variable::Piece Variable::pieceAt(int64_t element) const {
  const auto next = pieces.upper_bound(element);
  if (next != pieces.begin() && std::prev(next)->second.end > element)
    return std::prev(next)->second;
  return {next == pieces.end() ? size : next->first, noTile};
}

int64_t countWithin(const Run &run, int64_t start, int64_t end) {
  if (run.stride == 0)
    return run.count;
  const int64_t room = run.stride > 0 ? end - 1 - run.start : run.start - start;
  return std::min(run.count, (room / std::abs(run.stride)) + 1);
}

const Vertex::Setting *Vertex::find(Index field) const {
  const auto found = std::ranges::find(settings, field, &Setting::field);
  return found == settings.end() ? nullptr : &*found;
}

std::string Graph::describeVertex(Index vertex) const {
  return tile::describeVertex(vertex, classes[vertices[vertex].vertexClass].name,
                              computeSets[vertices[vertex].computeSet].name);
}

const std::string &Graph::nameOf(const View &view) const {
  const View *first = &view;
  while (first->joined)
    first = &first->joined->parts.front();
  return variables[first->variable].name;
}

void Graph::requireWritable(const View &view, std::string_view writer) const {
  for (const Run &run : coverOf(view))
    if (variables[run.variable].isConstant)
      fail<ProgramError>("{} writes to the constant '{}'", writer, variables[run.variable].name);
  if (hasAliases(view))
    fail<ProgramError>("{} writes to a view of {} that has some element twice", writer,
                       describe(view));
}

std::string_view cppNameOf(DType type) {
  static const std::map<DType, std::string_view> names{
      {DType::I8, "char"},       {DType::U8, "unsigned char"},
      {DType::I16, "short"},     {DType::U16, "unsigned short"},
      {DType::I32, "int"},       {DType::U32, "unsigned int"},
      {DType::I64, "long long"}, {DType::U64, "unsigned long long"},
      {DType::F16, "half"},      {DType::F32, "float"},
      {DType::F64, "double"}};
  return names.contains(type) ? names.at(type) : toString(type);
}

std::string canonicalName(std::string_view name) {
  const auto isLetter = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
  std::string result;
  std::string previous;
  if (name.starts_with("::"))
    name.remove_prefix(2);
  while (!name.empty()) {
    const size_t length = std::ranges::find_if_not(name, isLetter) - name.begin();
    std::string word(name.substr(0, std::max<size_t>(length, 1)));
    name.remove_prefix(word.size());
    if (word == " " ||
        (word == "int" && (previous == "unsigned" || previous == "short" || previous == "long")))
      continue;
    if (word == "_Float16")
      word = "half";
    if (std::isdigit(static_cast<unsigned char>(word[0])) != 0)
      word.erase(word.find_last_not_of("uUlL") + 1);
    if (length > 0 && !result.empty() && isLetter(result.back()))
      result += ' ';
    result += word;
    previous = word;
  }
  return result;
}

} // namespace quadrel::mapped
