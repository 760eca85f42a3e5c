// A Spin model of the rounds of `shm` (src/runtime/backends/shm/rounds.hpp), for the reuse of buffers and the
// wrap-around of the round number. It has the product's four flag lines, two slots and swapping pair buffers.
//
// The ranks run for ever, and each round may use the buffers in any of the ways that a step of exchange.cpp,
// sliced_reduce.cpp or small_all_reduce.hpp does. So the search covers every series of calls. The round number wraps
// at 8 in place of 2^32.
//
// Memory is sequentially consistent here. rounds.cpp has the memory orders and the zero-copy calls, and doorbell.cpp
// the sleeping. Mismatches and lost peers are left out.
//
// RANKS is 2 or 3. Each macro in lower case that an #ifdef tests is a mutation, which `run` lists.

#include "peers.pml"

#define ROUNDS 8
#ifdef one_flag_line
#define FLAG_LINES 1
#else
#define FLAG_LINES 4
#endif
#ifdef one_slot
#define SLOTS 1
#else
#define SLOTS 2
#endif

#define LINE(rank) ((rank) * FLAG_LINES + round % FLAG_LINES)
#define PEERS (((1 << RANKS) - 1) & ~(1 << me))

// All buffers lie in one array: the data beside the flags, then the slots, and then the pair buffers.
#define SLOT(rank) (RANKS * FLAG_LINES + (rank) * SLOTS + round % SLOTS)
// The last term exchanges `from` and `to`. Spin cannot pass a conditional expression to an inline.
#define PAIR(from, to, swap) (RANKS * (FLAG_LINES + SLOTS) + from * RANKS + to + (swap) * (to - from) * (RANKS - 1))
#define BUFFERS (RANKS * (FLAG_LINES + SLOTS + RANKS))

#ifdef no_swap
#define SEND_PAIR(peer) PAIR(me, peer, false)
#define RECEIVE_PAIR(peer) PAIR(peer, me, false)
#else
#define SEND_PAIR(peer) PAIR(me, peer, swapped)
#define RECEIVE_PAIR(peer) PAIR(peer, me, !swapped)
#endif

#ifdef ordered_comparison
#define HAS_POSTED(rank) (posted[LINE(rank)] >= round)
#else
#define HAS_POSTED(rank) (posted[LINE(rank)] == round)
#endif

// What the ranks send in a round. Rank 0 is the root of a broadcast or a scatter.
mtype = { small, large, broadcast, all_to_all, scatter, sliced };
#define SHARES(kind, rank) (kind == large || kind == sliced || (kind == broadcast && rank == 0))
#define SENDS_TO_EACH(kind, rank) (kind == all_to_all || kind == sliced || (kind == scatter && rank == 0))
// Two ranks send all that does not fit beside the flag through their pair buffers.
#define USES_SLOT(kind, rank) (RANKS > 2 && SHARES(kind, rank))
#define USES_PAIRS(kind, rank) (SENDS_TO_EACH(kind, rank) || (RANKS == 2 && SHARES(kind, rank)))

byte posted[RANKS * FLAG_LINES];
bool used_pairs[RANKS * FLAG_LINES];

// In place of data, a buffer holds its round and the set of ranks that have yet to read it. So data that is a whole
// wrap-around old cannot pass for new.
byte written_in[BUFFERS];
byte unread_by[BUFFERS];

// The first rank to reach a round chooses its kind for all.
mtype plan[ROUNDS];
byte followers[ROUNDS];

inline begin_round() {
  round = (round + 1) % ROUNDS;
  if
  :: followers[round] == 0 ->
    if
    :: plan[round] = small
    :: plan[round] = large
    :: plan[round] = broadcast
    :: plan[round] = all_to_all
    :: plan[round] = scatter
    :: plan[round] = sliced
    fi
  :: else
  fi;
  kind = plan[round];
  followers[round] = (followers[round] + 1) % RANKS;
  plan[round] = (followers[round] == 0 -> 0 : kind)
}

inline write(buffer, readers) {
  written_in[buffer] = round;
  unread_by[buffer] = readers
}

inline read(buffer) {
  data_is_right = written_in[buffer] == round && (unread_by[buffer] & (1 << me)) != 0;
  assert(data_is_right);
  unread_by[buffer] = unread_by[buffer] & ~(1 << me);
  written_in[buffer] = (unread_by[buffer] == 0 -> 0 : round)
}

inline send() {
  WHEN(kind == small, write(LINE(me), PEERS));
  WHEN(USES_SLOT(kind, me), write(SLOT(me), PEERS));
  WHEN(USES_PAIRS(kind, me), FOR_EACH_PEER(write(SEND_PAIR(PEER), 1 << PEER)))
}

inline receive() {
  WHEN(kind == small, FOR_EACH_PEER(read(LINE(PEER))));
  FOR_EACH_PEER(WHEN(USES_SLOT(kind, PEER), read(SLOT(PEER))));
  FOR_EACH_PEER(WHEN(USES_PAIRS(kind, PEER), read(RECEIVE_PAIR(PEER))))
}

inline post() {
  atomic {
    // Nobody reads the line of two rounds ago any more. Wiping it keeps old rounds from multiplying the states.
    used_pairs[me * FLAG_LINES + (round + 2) % FLAG_LINES] = false;
    swaps = USES_PAIRS(kind, me);
    used_pairs[LINE(me)] = swaps;
    posted[LINE(me)] = round
  }
}

inline poll() {
#ifdef root_runs_ahead
  HAS_POSTED(PEER) || (me == 0 && kind == broadcast);
#else
  HAS_POSTED(PEER);
#endif
#ifndef swap_by_own_flag
  swaps = swaps || used_pairs[LINE(PEER)]
#endif
}

active [RANKS] proctype rank() {
  byte me = _pid, round, turn;
  bool swapped, swaps, data_is_right = true;
  mtype kind;
  do
  // Nothing makes a rank wait between its writes, or between its reads. So if one of them can come too early or too
  // late, all can, and each series may be a single step.
  :: atomic { begin_round(); send() }
    post();
    FOR_EACH_PEER(poll());
    atomic { swapped = swapped ^ swaps; swaps = false; receive(); kind = 0 }
  od
}
