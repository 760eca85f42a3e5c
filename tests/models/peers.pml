// The loop over the peers that the Spin models share. A process that uses it declares `me` and `turn`.
//
// Each turn is one atomic step, so its body should touch shared memory only once. Promela's own `for` would make steps
// of the counting too, which multiplies the number of states and adds no behaviour.

#define PEER (turn + (turn >= me))
#define FOR_EACH_PEER(body) \
  do \
  :: atomic { turn < RANKS - 1 -> body; turn++ } \
  :: atomic { turn == RANKS - 1 -> turn = 0; break } \
  od

#define WHEN(condition, body) \
  if \
  :: condition -> body \
  :: else \
  fi
