// Ranks on several hosts exchange their cards through a folder that all of them see.
//
// Files that an earlier job left there cannot mislead, because every step answers a fresh random number. Rank 0 writes
// an invitation with its nonce. Each other rank answers with a file named after that nonce, and answers again if the
// invitation changes. Rank 0 then publishes the roster, which a rank accepts only if its own nonce is in it. Ranks
// remove their answers once they have read the roster, and rank 0 removes the rest.
#pragma once

#include <string>
#include <vector>

#include "runtime/team/team.hpp"

namespace anyccl::runtime {

std::vector<Card> exchange_through_folder(const std::string& root, const std::string& key, const Card& mine,
                                          const Patience& patience);

}  // namespace anyccl::runtime
