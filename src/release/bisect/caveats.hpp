// The notes that qualify an answer, so that it does not claim more than the runs have shown.
#pragma once

#include "release/bisect/record.hpp"

namespace anyccl::release::bisect {

// Returns the output without the words that differ from run to run, such as times, hashes and temporary paths.
std::string wording_of(std::string output);
// Names the commits that gave both outcomes, in a test that was taken to be repeatable.
std::string note_on_contradictions(const Level& level);
// Names failures that differ from the failing end's, and a culprit that could not be run again.
Names notes_on_failures(const BisectSettings& settings, const Level& level, const Answer& answer);
// Names what --metric has captured by mistake, the steps if there are several, and what the steps leave unexplained.
Names notes_on_metric(const Level& level, const Answer& answer);

}  // namespace anyccl::release::bisect
