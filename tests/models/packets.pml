// A Spin model of the LL protocol of `direct`: LlLink and refresh_old_flags in src/device/direct/links.hpp, as the LL
// kernels of collectives.hpp use them. It has the product's two buffers, its layout of slots, which shifts
// with the size of the call, and its counter for each block.
//
// Each call is a one-shot all-reduce of one or two packs, or a two-shot one. The epoch wraps at 8 in place of 2^32, and
// old flags are refreshed every 4 calls in place of every 2^30.
//
// A block is one thread here, and a pack one word. Memory is sequentially consistent, so the model assumes what the
// protocol does: that an 8-byte store is atomic, and that a kernel's loads are over before the next kernel stores. GPU
// scopes, waits that give up, and the kernel that is fused with the norm are left out.
//
// RANKS is 2 or 3, and BLOCKS 1 or 2. The ranks run for ever, unless CALLS limits them. Each macro in lower case that
// an #ifdef tests is a mutation, which `run` lists.

#include "peers.pml"

#define EPOCHS 8
#define REFRESH_EVERY 4
#ifdef no_refresh_lead
#define REFRESH_LEAD 0
#else
#define REFRESH_LEAD 2
#endif
// The first call comes just before the last refresh, so the wrap-around meets words that were never written.
#define FIRST_EPOCH (EPOCHS - 3)

#ifdef one_buffer
#define BUFFERS 1
#else
#define BUFFERS 2
#endif
#define BUFFER_WORDS (2 * RANKS)
#define WORDS (BUFFERS * BUFFER_WORDS)

#ifdef phases_share_a_slot
#define SLOT(phase, sender) (sender)
#else
#define SLOT(phase, sender) ((phase) * RANKS + (sender))
#endif
#define WORD(owner, phase, sender) \
  ((owner) * WORDS + epoch % BUFFERS * BUFFER_WORDS + SLOT(phase, sender) * PACKS + pack)

// The refresh leaves the words of this epoch and of the next alone.
#ifdef refresh_takes_next_epoch
#define IS_OLD(word) (FLAG(word) != epoch)
#else
#define IS_OLD(word) ((FLAG(word) + EPOCHS - epoch) % EPOCHS > 1)
#endif

#ifdef one_counter
#define COUNTER(block) calls[me * BLOCKS]
#else
#define COUNTER(block) calls[me * BLOCKS + (block)]
#endif

mtype = { small_one_shot, large_one_shot, two_shot };
#define PACKS (kind[me] == large_one_shot -> 2 : 1)
#define GRID (PACKS < BLOCKS -> PACKS : BLOCKS)

// A word has a flag and data. The data names its phase and sender, and the receiver wipes it, which the product does
// not do. So data that is a whole wrap-around old cannot pass for new.
#define FLAG(word) ((word) % EPOCHS)
#define PACKET(phase, sender) ((1 + (phase) * RANKS + (sender)) * EPOCHS + epoch)
byte words[RANKS * WORDS];
byte calls[RANKS * BLOCKS];

// Each rank's current kernel, and the set of its blocks that have not ended.
mtype kind[RANKS];
byte running[RANKS];
#ifdef CALLS
byte launched[RANKS];
#endif

// The first rank to reach a call chooses its kind for all. No rank ends a call before all have begun it.
mtype plan;
byte followers;

inline launch() {
  if
  :: followers == 0 ->
    if
    :: plan = small_one_shot
    :: plan = large_one_shot
    :: plan = two_shot
    fi
  :: else
  fi;
  kind[me] = plan;
  followers = (followers + 1) % RANKS;
  running[me] = (1 << GRID) - 1
}

inline send(phase) {
#ifdef flag_before_data
  FOR_EACH_PEER(words[WORD(PEER, phase, me)] = epoch);
#endif
  FOR_EACH_PEER(words[WORD(PEER, phase, me)] = PACKET(phase, me))
}

inline unpack(phase) {
  FLAG(words[WORD(me, phase, PEER)]) == epoch;
  data_is_right = words[WORD(me, phase, PEER)] == PACKET(phase, PEER);
  assert(data_is_right);
  words[WORD(me, phase, PEER)] = epoch
}

inline receive(phase) { FOR_EACH_PEER(unpack(phase)) }

// The load and the compare-and-swap are separate steps, so a peer's store can come between them.
inline refresh_old_flags() {
  at = me * WORDS + block;
  do
  :: atomic { at < (me + 1) * WORDS -> seen = words[at] }
    atomic {
#ifdef refresh_without_cas
      WHEN(IS_OLD(seen), words[at] = (epoch + EPOCHS - 2) % EPOCHS);
#else
      WHEN(IS_OLD(seen) && words[at] == seen, words[at] = (epoch + EPOCHS - 2) % EPOCHS);
#endif
      seen = 0;
      at = at + grid
    }
  :: atomic { at >= (me + 1) * WORDS -> at = 0; break }
  od
}

inline finish() {
#ifndef no_refresh
  WHEN((epoch + REFRESH_LEAD) % REFRESH_EVERY == 0, refresh_old_flags());
#endif
  atomic {
    COUNTER(block) = (epoch + EPOCHS - FIRST_EPOCH + 1) % EPOCHS;
#ifndef absent_blocks_lag
    COUNTER(BLOCKS - 1) = (grid == 1 -> COUNTER(block) : COUNTER(BLOCKS - 1))
#endif
  }
}

#define FOR_EACH_PACK(body) \
  do \
  :: body; \
    if \
    :: atomic { pack + grid < packs -> pack = pack + grid } \
    :: atomic { else -> pack = block; break } \
    fi \
  od

active [RANKS * BLOCKS] proctype gpu_block() {
  byte me = _pid / BLOCKS, block = _pid % BLOCKS, epoch, packs, grid, pack, turn, at, seen;
  bool gathers, data_is_right = true;
end:
  do
#ifdef CALLS
  :: atomic { block == 0 && running[me] == 0 && launched[me] < CALLS -> launched[me]++; launch() }
#else
  :: atomic { block == 0 && running[me] == 0 -> launch() }
#endif
  :: d_step {
      (running[me] & (1 << block)) != 0;
      epoch = (FIRST_EPOCH + COUNTER(block)) % EPOCHS;
      pack = block;
      packs = PACKS;
      grid = GRID;
      gathers = kind[me] == two_shot
    }
    if
    :: gathers -> send(0); receive(0); send(1); receive(1); finish()
    :: else -> FOR_EACH_PACK(send(0)); finish(); FOR_EACH_PACK(receive(0))
    fi;
    atomic { running[me] = running[me] & ~(1 << block); epoch = 0; packs = 0; grid = 0; pack = 0; gathers = false }
  od
}
