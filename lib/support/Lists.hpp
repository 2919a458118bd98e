#pragma once

#include <vector>

namespace quadrel {

template <typename Item>
std::vector<Item> joined(std::vector<Item> front, const std::vector<Item> &back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

} // namespace quadrel
