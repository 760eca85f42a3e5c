#include "base.hpp"

unsigned blocks_for(unsigned count) { return (count + kThreads - 1) / kThreads; }
