// Ranks on several hosts exchange their PeerInfo through a folder that all of them see.
//
// Rank 0 writes an invitation that holds its nonce. Each other rank answers with a file that is named after that nonce,
// and answers again if the invitation changes. Rank 0 then publishes the roster of all ranks, which a rank accepts only
// if its own nonce is in it. Every step thus replies to a fresh random number, so files that an earlier job left behind
// cannot mislead. The ranks remove their answers once they have read the roster, and rank 0 removes the rest.
#pragma once

#include <string>
#include <vector>

#include "runtime/node/node_group.hpp"

namespace anyccl::runtime {

// The names of all that the ranks with this key put in the folder begin with this.
std::string rendezvous_name(const std::string& key);

std::vector<PeerInfo> exchange_through_folder(const std::string& root, const std::string& key, const PeerInfo& mine,
                                              const WaitPolicy& wait_policy);

}  // namespace anyccl::runtime
