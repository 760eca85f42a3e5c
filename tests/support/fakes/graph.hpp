// A graph of the pretend GPU. Its nodes run one at a time, each after those on which it depends.
#pragma once

#include <algorithm>
#include <atomic>
#include <list>
#include <set>
#include <vector>

#include "support/fakes/gpu.hpp"

namespace anyccl::fake {

struct Node {
  // A launch calls this, so that a node can look at an event as it is at that moment.
  std::function<Task()> make_task;
  std::vector<Node*> after;
};

struct Graph {
  static uint64_t next_id() {
    static std::atomic<uint64_t> last = 0;
    return ++last;
  }

  uint64_t id = next_id();
  std::list<Node> nodes;
  std::vector<Node*> last;  // What the capturing stream's next work will depend on.

  Node* add(std::function<Task()> make_task, void* const* after, size_t count) {
    Node& node = nodes.emplace_back(Node{std::move(make_task), {}});
    for (size_t i = 0; i < count; ++i) node.after.push_back(static_cast<Node*>(after[i]));
    return &node;
  }

  void append(const Task& task) {
    last = {&nodes.emplace_back(Node{[task] { return task; }, last})};
  }

  // Of the nodes that could come next, the oldest does. So a node on a branch of its own runs as early as it may.
  std::vector<std::function<Task()>> in_order() const {
    std::vector<std::function<Task()>> ordered;
    std::list<const Node*> held_back;
    std::set<const Node*> done;
    for (const Node& next : nodes) {
      held_back.push_back(&next);
      for (auto node = held_back.begin(); node != held_back.end();) {
        if (!std::ranges::all_of((*node)->after, [&](const Node* other) { return done.contains(other); })) {
          ++node;
          continue;
        }
        ordered.push_back((*node)->make_task);
        done.insert(*node);
        held_back.erase(node);
        node = held_back.begin();
      }
    }
    return ordered;
  }
};

}  // namespace anyccl::fake
